"""Which rows of a table are measurements, and whose."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from analysis.readers.foreign import limits
from analysis.readers.foreign.logs import Reading
from analysis.readers.foreign.tables import cells, headers
from analysis.readers.foreign.tables.delimited import Sheet
from analysis.readers.foreign.tables.headers import CLOCKS, NAMES

DIVERGED = "diverged"
_FINISHED = {"", "done", "finished", "complete", "completed", "success", "succeeded", "successful", "ok"}
_FINISHED |= {"terminated", "truncated"}  # Ray Tune's word for a trial, and Gymnasium's for an episode
_UNDER_WAY = {"running", "pending", "queued", "started", "training", "paused", "inprogress"}
_ABORTED = {
    *("failed", "fail", "failure", "crashed", "killed", "error", "errored", "aborted", "cancelled", "canceled"),
    *("timeout", "timedout", "preempted", "interrupted", "incomplete", "unfinished", "oom", "outofmemory"),
}
_MOST_UNLABELLED = 100
_TOTAL = re.compile(r"(grand|sub)?totals?|sum|overall|all|mean|average|avg|median|iqm")


def without_summaries(sheet: Sheet, columns: Mapping[str, int], scores: Sequence[int], reading: Reading) -> Sheet:
    """Without the rows that a spreadsheet adds, such as the mean of an arm's seeds or the sum of a column."""
    keys = {role: column for role, column in columns.items() if role in (*NAMES, *CLOCKS) and role != "point"}
    counts = [keys[role] for role in ("seed", *CLOCKS) if role in keys]
    labelled, hinted, blank = np.zeros((3, len(sheet.lines)), bool)
    for column in {0, *keys.values()}:
        codes, texts = pd.factorize(sheet.cells[:, column])
        if column in keys.values():
            is_blank = np.array([not text.strip() for text in texts])
            blank |= is_blank[codes] & ~is_blank.all()
        # A seed or a step is never called `max`, but an arm may well be.
        in_words = column in scores or column == keys.get("env")
        is_sure = column in (*counts, keys.get("env")) or column in scores or not (counts or column in keys.values())
        (labelled if is_sure else hinted)[np.array([_is_label(text, not in_words) for text in texts])[codes]] = True
    summaries = labelled | (hinted & blank)
    if len(doubtful := np.flatnonzero((blank | hinted) & ~summaries)) <= _MOST_UNLABELLED:
        for row in doubtful.tolist():
            summaries[row] = _sums_up(sheet, row, ~(labelled | blank), scores, mean_too=bool(blank[row]))
    if not summaries.any():
        summaries[-1] = _sums_up(sheet, len(summaries) - 1, ~summaries, [*scores, *counts], mean_too=False)
    if not summaries.any() or summaries.all():
        return sheet
    first, others = np.argmax(summaries), summaries.sum() - 1
    more = f", as {'is' if others == 1 else 'are'} {others} more" * bool(others)
    reading.notes.append(f"{sheet.where(int(first))}: a total or mean of other rows is left out{more}")
    return sheet.only(~summaries)


def _is_label(text: str, spreads_too: bool) -> bool:
    """An environment may be called `high`, and `error` in place of a score is not the standard error."""
    if not text.lstrip()[:1].isalpha():
        return False
    return bool(_TOTAL.fullmatch(headers.key(text))) or (spreads_too and headers.is_statistic(text))


def _sums_up(sheet: Sheet, row: int, plain: np.ndarray, columns: Sequence[int], mean_too: bool) -> bool:
    """Whether each of a row's values is the sum of those above it: all of them, or those since the last such row."""
    above = np.flatnonzero(plain[:row])
    recent = above[above > np.flatnonzero(~plain[:row]).max(initial=-1)]
    totals = {column: total[0] for column in columns if (total := _values(sheet, np.array([row]), column)).size}

    def stands_out(rows: np.ndarray) -> bool:
        """After 0, 0 and 1, another 1 is an episode."""
        sizes = ((abs(total), np.abs(_values(sheet, rows, column))) for column, total in totals.items())
        return any(len(others) > 2 and size > 1.5 * others.max() for size, others in sizes)

    def fits(rows: np.ndarray, column: int, total: float) -> bool:
        if len(values := _values(sheet, rows, column)) < 2:
            return False
        decimals = len(re.sub(r"^.*[.,]|^[^.,]*$", "", sheet.cells[row, column].strip()))
        error = min(abs(values.sum() - total), abs(values.mean() - total) if mean_too else np.inf)
        return bool(error <= 0.51 * 10.0**-decimals + 1e-9 * abs(total))

    if not totals or not (mean_too or stands_out(above[-100:])):  # a few rows settle this for nearly every table
        return False
    return any(all(fits(rows, *each) for each in totals.items()) for rows in (above, recent))


def _values(sheet: Sheet, rows: np.ndarray, column: int) -> np.ndarray:
    codes, texts = pd.factorize(sheet.cells[rows, column])
    values = np.array([cells.either(text) for text in texts], float)[codes]
    return np.asarray(values[np.abs(values) <= limits.LARGEST_SCORE])


def by_names(
    sheet: Sheet, columns: Mapping[str, int], known: Mapping[str, str]
) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    """Each run's names and rows. Case and stray spaces do not make another run."""
    spelled, codes = {}, []
    for role in [role for role in NAMES if role in columns]:
        raw_codes, raw = pd.factorize(sheet.cells[:, columns[role]])
        names = [cells.name(text) for text in raw]
        if "" in names and role != "point" and any(names):
            raise sheet.error(int(np.argmax(raw_codes == names.index(""))), f"the row has no {role}")
        folded = pd.factorize(np.array([cells.folded(name) for name in names], object))[0][raw_codes]
        if role in known and folded.any():
            problem = f"the {role} changes, although --pattern takes it from the path; leave {{{role}}} out of that"
            raise sheet.error(int(np.argmax(folded > 0)), problem)
        if role == "arm":
            mend = f"if {sheet.header[columns[role]]!r} names single runs, name the arms' column with --column arm=NAME"
            limits.require("arms", int(folded.max()) + 1, sheet.path, f"report on fewer at a time or, {mend}")
        if any(names):
            spelled[role] = names, raw_codes
            codes.append(folded)
    everything = np.zeros(len(sheet.lines), int)
    runs = pd.Series(everything).groupby([everything, *codes])
    limits.require("runs", runs.ngroups, sheet.path)
    for rows in runs.indices.values():
        own = {role: names[np.bincount(raw_codes[rows]).argmax()] for role, (names, raw_codes) in spelled.items()}
        yield {role: name for role, name in own.items() if name} | dict(known), rows


def statuses(sheet: Sheet, column: int | None, named: bool) -> np.ndarray:
    """Each row's status. It is empty for a finished run, and for all if the column is about something else."""
    if column is None:
        return np.full(len(sheet.lines), "", object)
    codes, texts = pd.factorize(sheet.cells[:, column])
    words = [headers.key(text) for text in texts]
    strange = [at for at, word in enumerate(words) if word not in {DIVERGED, *_FINISHED, *_UNDER_WAY, *_ABORTED}]
    if len(strange) + words.count("") == len(words) and not (named and len(words) > 1):
        return statuses(sheet, None, named)
    if strange:
        raise sheet.error(
            int(np.argmax(codes == strange[0])),
            f"it is not clear whether a run that is {cells.shown(texts[strange[0]])} has finished; write done, failed "
            "or diverged, or give --column status= to score every row",
        )
    return np.asarray(np.array(["" if word in _FINISHED else word for word in words], object)[codes])


def status_of_run(of_rows: np.ndarray) -> str | None:
    """None if the rows disagree, as they do where the status is each episode's."""
    words = set(of_rows)
    if DIVERGED in words:
        return DIVERGED
    settled = words - _UNDER_WAY or {min(words)}
    return None if len(settled) > 1 else str(settled.pop())


def side_by_side(values: np.ndarray, steps: np.ndarray) -> list[np.ndarray]:
    """The rows with each value, if the values last through training together. One that is annealed does not."""
    codes, levels = pd.factorize(values)
    if 1 < len(levels) <= limits.MOST["families"] and all(level.strip() for level in levels):
        spans = pd.Series(steps).groupby(codes).agg(["min", "max"])
        if spans["min"].max() <= spans["max"].min():
            return list(pd.Series(codes).groupby(codes).indices.values())
    return [np.arange(len(values))]
