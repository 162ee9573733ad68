"""Returns in CSV and TSV files: a row per measurement (tidy), a column per seed (wide), or one column."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.readers import cells, headers
from analysis.readers.delimited import Sheet, Text, read_text, split
from analysis.readers.headers import CLOCKS, NAMES
from analysis.readers.logs import Log, Reading, rows_of
from analysis.results import STEPS

_UNITS = {"step": STEPS, "episode": "episodes", "update": "updates"}
_NO_SEPARATOR = "\x1f"


def read_table(path: Path, known: Mapping[str, str], reading: Reading) -> list[Log]:
    """`known` has the names that the file's path gives its runs."""
    text = read_text(path)
    if (found := text.find_header(partial(_rate, named=reading.columns))) is None:
        return [_one_column(text, known, reading)]
    header = split(text.head()[found[0]], found[1])
    where = f"{path}, line {found[0] + 1}"
    seeds = {} if _is_tidy(header, reading.columns) else headers.seed_columns(header)
    ignored = {*seeds, *headers.statistic_columns(header)} if seeds else ()
    columns = headers.assign(where, ["" if at in ignored else name for at, name in enumerate(header)], reading.columns)
    if not seeds and "return" not in columns:
        listed = ", ".join(name.strip() for name in header)
        raise InputError(f"{where}: no column of returns among {listed}; name it with --column")
    if len(set(seeds.values())) < len(seeds):
        raise InputError(f"{where}: two columns have the same seed; keep one measure of one arm in a file")

    # Runs of uneven length leave the ends of rows empty, and some writers leave those out.
    sheet = text.sheet(*found, ragged=bool(seeds) and max(seeds) == len(header) - 1)
    reading.notes.extend(cells.check_ending(sheet))
    clock = next((role for role in CLOCKS if role in columns), None)
    measures = list(seeds) or [columns["return"]]
    others = [columns[role] for role in (clock, "length") if role in columns]
    numbers = dict(zip(measures + others, cells.numbers(sheet, measures + others, reading.decimal), strict=True))
    steps = cells.whole(sheet, columns[clock], numbers[columns[clock]]) if clock else None

    logs = []
    for names, rows in _runs(sheet, columns, known):
        at, unit = (steps[rows], _UNITS[str(clock)]) if steps is not None else _counted(sheet, rows, bool(seeds))
        for column in measures:
            run = _Run(sheet, rows, at, numbers[column][rows])
            if not run.drop_gaps(column, bool(seeds), reading.notes):
                continue
            lengths = numbers[columns["length"]] if "length" in columns and not seeds else None
            run.settle_repeats(lengths, columns.get("episode"), reading)
            status = (
                {cell.strip().lower() for cell in sheet.cells[rows, columns["status"]]} if "status" in columns else ()
            )
            table = rows_of(run.steps, run.returns, None if lengths is None else lengths[run.rows])
            logs.append(
                Log(path, names | ({"seed": str(seeds[column])} if seeds else {}), table, unit, "diverged" in status)
            )
    if not logs:
        raise sheet.error(0, "no row has a return")
    return logs


class _Run:
    """One run's rows of a sheet, while they are being checked."""

    def __init__(self, sheet: Sheet, rows: np.ndarray, steps: np.ndarray, returns: np.ndarray):
        self.sheet, self.rows, self.steps, self.returns = sheet, rows, steps, returns

    def drop_gaps(self, column: int, wide: bool, notes: list[str]) -> bool:
        """Whether any return is left. A wide file pads its shorter runs, with blanks or with NaN."""
        missing = ~np.isfinite(self.returns) if wide else np.isnan(self.returns)
        padding = wide and not missing.all() and self.steps[~missing].max() < self.steps[missing].min(initial=2**62)
        if missing.any() and not padding:
            problem = f"no value under {self.sheet.header[column].strip()!r}; skipped ({missing.sum()} in this run)"
            notes.append(str(self.sheet.error(self.rows[missing][0], problem)))
        self._keep(~missing)
        return bool(self.rows.size)

    def settle_repeats(self, lengths: np.ndarray | None, episode_column: int | None, reading: Reading) -> None:
        """Parallel environments may end episodes at the same step. Any other repeated step is a doubt."""
        steps, counts = np.unique(self.steps, return_counts=True)
        if reading.pool_repeats or len(steps) == len(self.steps):
            return
        if lengths is not None and lengths[self.rows].sum() <= steps[-1]:
            return
        if episode_column is not None:
            episodes = self.sheet.cells[self.rows, episode_column]
            if len(set(zip(self.steps, episodes, strict=True))) == len(self.steps):
                return
        again = np.flatnonzero(pd.Index(self.steps).duplicated())[0]
        first = self.sheet.lines[self.rows[np.argmax(self.steps == self.steps[again])]]
        problem = f"this run has step {self.steps[again]:,} already, in line {first}"
        if (counts > 1).mean() > 0.5:
            raise self.sheet.error(
                self.rows[again],
                f"{problem}, and most steps are duplicated like this. Remove the copy, or add the column that tells "
                "the runs apart; if the rows are separate episodes of one run, give --pool-repeats",
            )
        outcome = f"of its {(counts > 1).sum()} duplicated steps, equal rows count once and unequal ones are averaged"
        reading.notes.append(str(self.sheet.error(self.rows[again], f"{problem}; {outcome}")))
        self._keep(~pd.MultiIndex.from_arrays([self.steps, self.returns]).duplicated())

    def _keep(self, kept: np.ndarray) -> None:
        self.rows, self.steps, self.returns = self.rows[kept], self.steps[kept], self.returns[kept]


def _rate(header: Sequence[str], named: Mapping[str, str]) -> int:
    """How much a line looks like the header of several columns, rather than a title or a row."""
    if len(header) < 2:
        return 0
    wanted = {headers.key(name) for name in named.values()}
    known = {column for columns in headers.roles(header).values() for column in columns}
    known |= {column for column, name in enumerate(header) if headers.key(name) in wanted}
    statistics = headers.statistic_columns(header)
    seeds = set(headers.seed_columns(header))
    if any(map(cells.is_number, header)):
        # Bare numbers name seeds only beside a clock or a statistic, and nothing else.
        beside = statistics | {columns[0] for role, columns in headers.roles(header).items() if role in CLOCKS}
        if not beside or len(seeds) < 2 or len(known | statistics | seeds) < len(header) - (not header[0].strip()):
            return 0
    rating = len(known | statistics | seeds)
    return rating if rating > 1 or (known and not any(map(cells.is_number, header))) else 0


def _is_tidy(header: Sequence[str], named: Mapping[str, str]) -> bool:
    statistics = headers.statistic_columns(header)
    found = headers.roles(header)
    return "return" in named or "seed" in found or any(at not in statistics for at in found.get("return", ()))


def _runs(
    sheet: Sheet, columns: Mapping[str, int], known: Mapping[str, str]
) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    """Each run's names and rows. Case and stray spaces do not make another run."""
    spelled, codes = {}, []
    for role in [role for role in NAMES if role in columns]:
        raw_codes, raw = pd.factorize(sheet.cells[:, columns[role]])
        names = [cells.name(text) for text in raw]
        if "" in names and role != "point" and any(names):
            raise sheet.error(int(np.argmax(raw_codes == names.index(""))), f"the row has no {role}")
        folded = pd.factorize(np.array([name.casefold() for name in names], object))[0][raw_codes]
        if role in known and folded.any():
            problem = f"the {role} changes, although --pattern takes it from the path; leave {{{role}}} out of that"
            raise sheet.error(int(np.argmax(folded > 0)), problem)
        if any(names):
            spelled[role] = names, raw_codes
            codes.append(folded)
    everything = np.zeros(len(sheet.lines), int)
    for rows in pd.Series(everything).groupby([everything, *codes]).indices.values():
        own = {role: names[np.bincount(raw_codes[rows]).argmax()] for role, (names, raw_codes) in spelled.items()}
        yield {role: name for role, name in own.items() if name} | dict(known), rows


def _counted(sheet: Sheet, rows: np.ndarray, wide: bool) -> tuple[np.ndarray, str]:
    """Without a clock, a wide file's rows are episodes in order, and a tidy file's are final scores."""
    index = [cell.strip() for cell in sheet.cells[rows, 0]]
    if wide and not sheet.header[0].strip() and all(map(str.isdecimal, index)):
        return np.array(index, np.int64) + (min(map(int, index)) == 0), "episodes"  # the index that pandas writes
    if len(rows) > 1 and not wide:
        raise sheet.error(rows[1], "a second row of one run, but no column of steps; name it with --column step=NAME")
    return np.arange(1, len(rows) + 1), "episodes" if wide else "final scores"


def _one_column(text: Text, known: Mapping[str, str], reading: Reading) -> Log:
    """A return on each line, in the order of the episodes."""
    head = [line.strip(' \t"').rstrip(",;") for line in text.head()]
    start = next((index for index, line in enumerate(head) if cells.is_number(line.strip('"'))), None)
    title = head[start - 1] if start else ""
    wanted = headers.key(reading.columns.get("return", ""))
    named = headers.key(title) == wanted if wanted else re.search("return|reward|score|^r$", title, re.IGNORECASE)
    if start is None or (title and not named and not title.startswith("#")):
        line = start or next((index + 1 for index, line in enumerate(head) if line), 1)
        raise InputError(
            f"{text.path}, line {line}: found no table of returns. Expected a header such as env,arm,seed,step,return, "
            "or a column for each seed, or one column of returns; --column names other columns"
        )
    sheet = text.sheet(start, _NO_SEPARATOR, header=[title or "return"])
    sheet.cells[:, 0] = [cell.strip().rstrip(",;").strip('"') for cell in sheet.cells[:, 0]]
    if (
        not named
        and not reading.decimal
        and (pairs := np.flatnonzero(["," in cell for cell in sheet.cells[:, 0]])).size
    ):
        problem = f"{sheet.cells[pairs[0], 0]!r} may be one number or two; add a header, or give --decimal comma"
        raise sheet.error(pairs[0], problem)
    reading.notes.extend(cells.check_ending(sheet))
    rows = np.arange(len(sheet.lines))
    run = _Run(sheet, rows, rows + 1, cells.numbers(sheet, [0], reading.decimal)[0])
    run.drop_gaps(0, False, reading.notes)
    return Log(text.path, known, rows_of(run.steps, run.returns), "episodes")
