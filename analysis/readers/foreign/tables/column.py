"""A file with one column, with or without a header."""

import re
from collections.abc import Mapping

import numpy as np

from analysis.errors import InputError
from analysis.readers.foreign.logs import RETURN, Log, NoReturnsError, Reading, rows_of
from analysis.readers.foreign.tables import cells, headers, rows
from analysis.readers.foreign.tables.curves import Curve, Doubts
from analysis.readers.foreign.tables.delimited import Text
from analysis.readers.foreign.tables.layout import EPISODES, origin_of

BY_ROW = "none, so each row is an episode"  # a clock
_NO_SEPARATOR = "\x1f"


def read_column(text: Text, known: Mapping[str, str], reading: Reading) -> Log:
    """A return on each line, in the order of the episodes."""
    head = [line.strip().rstrip(",;").strip('"') for line in text.head()]
    start = next((index for index, line in enumerate(head) if cells.is_number(line)), len(head))
    wanted = re.escape(headers.key(reading.columns.get("return", ""))) or ".*(return|reward|score).*|r|success(rate)?"
    named = [index for index, line in enumerate(head[:start]) if re.fullmatch(wanted, headers.key(line))]
    if "return" not in reading.columns:
        named = [index for index in named if not headers.is_spread(head[index])]
    above = head[start - 1] if start else ""
    if not named and (start == len(head) or above[:1] not in ("", "#") or "return" in reading.columns):
        line = start if above and start < len(head) else next(at for at, line in enumerate([*head, "?"], 1) if line)
        raise InputError(
            f"{text.path}, line {line}: found no table of returns. Expected a header such as env,arm,seed,step,return, "
            "or a column for each seed, or one column of returns; --column names other columns"
        )
    # A header is one of few words, and what follows it must be numbers. A longer line is a title.
    if is_header := bool(named) and len(head[named[-1]].split()) <= 2:
        start = named[-1] + 1
    whole = text.sheet(start, _NO_SEPARATOR, header=[head[named[-1]] if named else "return"])
    whole.cells[:, 0] = [cell.strip().rstrip(",;").strip('"') for cell in whole.cells[:, 0]]
    if not named and not reading.decimal:
        for row in np.flatnonzero(["," in cell for cell in whole.cells[:, 0]])[:1]:
            problem = "may be one number or two; add a header, or give --decimal comma"
            raise whole.error(row, f"{cells.shown(whole.cells[row, 0])} {problem}")
    sheet = rows.without_summaries(whole, {}, [0], reading)
    reading.notes.extend(cells.check_ending(sheet))
    origin = origin_of(sheet.header[0] if is_header else "the only column", BY_ROW, [])
    origin = origin if is_header else origin._replace(measure=RETURN, described=True)
    doubts, order = Doubts(reading.tally(origin, text.path)), np.arange(len(sheet.lines))
    doubts.tally.rows["that sum up others"] += len(whole.lines) - len(sheet.lines)
    curve = Curve(sheet, order, order + 1, cells.numbers(sheet, [0], reading.decimal)[0], doubts).without_gaps(0)
    if not curve.rows.size:
        raise NoReturnsError(f"{sheet.where(0)}: no row has a return")
    reading.notes.extend(doubts.notes())
    return Log(text.path, known, rows_of(curve.steps, curve.returns), origin, EPISODES)
