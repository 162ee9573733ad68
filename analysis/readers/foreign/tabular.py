"""Returns in CSV and TSV files: a row per measurement (tidy), a column per seed (wide), or one column."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.data.results import FINAL_SCORES, STEPS
from analysis.errors import InputError
from analysis.readers.foreign import cells, headers
from analysis.readers.foreign.delimited import Sheet, Text, read_text, split
from analysis.readers.foreign.headers import CLOCKS, NAMES
from analysis.readers.foreign.logs import FINISHED_SHARE, Log, Reading, rows_of
from analysis.text.numbers import counted

_UNITS = {"step": STEPS, "episode": "episodes", "update": "updates"}
_NO_SEPARATOR = "\x1f"


def read_table(path: Path, known: Mapping[str, str], reading: Reading) -> list[Log]:
    """`known` has the names that the file's path gives its runs."""
    text = read_text(path)
    if (found := text.find_header(partial(_rate, named=reading.columns))) is None:
        return [_one_column(text, known, reading)]
    header = split(text.head()[found[0]], found[1])
    columns, seeds = _layout(f"{path}, line {found[0] + 1}", header, reading.columns)
    # Runs of uneven length leave the ends of rows empty, and some writers leave those out.
    sheet = text.sheet(*found, ragged=bool(seeds) and max(seeds) == len(header) - 1)
    reading.notes.extend(cells.check_ending(sheet))

    clock = next((role for role in CLOCKS if role in columns), None)
    measures = list(seeds) or [columns["return"]]
    numeric = measures + [columns[role] for role in dict.fromkeys([clock, "length", "episode"]) if role in columns]
    numbers = dict(zip(numeric, cells.numbers(sheet, numeric, reading.decimal), strict=True))
    steps = cells.whole(sheet, columns[clock], numbers[columns[clock]]) if clock else None
    lengths = numbers[columns["length"]] if "length" in columns else np.full(len(sheet.lines), np.nan)
    episodes = numbers[columns["episode"]] if clock == "step" and "episode" in columns else None
    statuses = sheet.cells[:, columns["status"]] if "status" in columns else None

    logs, doubts = [], dict[str, list[str]]()
    runs = list(_runs(sheet, columns, known))
    for names, rows in runs:
        if len(rows) == 1 and len(sheet.lines) > 2 * len(runs):
            problem = str(sheet.error(rows[0], f"the only row of {', '.join(names.values())}"))
            doubts.setdefault("it is read as a run, so check it for a slip in a name", []).append(problem)
        named = not seeds and not columns.keys().isdisjoint(NAMES)
        at, unit = _counted(sheet, rows, measures, named) if steps is None else (steps[rows], _UNITS[str(clock)])
        diverged = statuses is not None and "diverged" in {cell.strip().lower() for cell in statuses[rows]}
        for column in measures:
            run = _Run(sheet, rows, at, numbers[column][rows], doubts)
            run.drop_gaps(column, padded=bool(seeds))
            if not (reading.pool_repeats or run.is_episodic(lengths, episodes)):
                run.settle_repeats()
            if run.rows.size:
                own = names | {"seed": str(seeds[column])} if seeds else names
                logs.append(Log(path, own, rows_of(run.steps, run.returns, lengths[run.rows]), unit, diverged))
    if not logs:
        raise sheet.error(0, "no row has a return")
    reading.notes.extend(_summarized(doubts))
    return logs


def _layout(where: str, header: Sequence[str], named: Mapping[str, str]) -> tuple[dict[str, int], dict[int, int]]:
    """Each role's column and, for a wide file, each column's seed."""
    statistics, found = headers.statistic_columns(header), headers.roles(header)
    tidy = "return" in named or "seed" in found or not statistics.issuperset(found.get("return", ()))
    seeds = {} if tidy else headers.seed_columns(header)
    ignored = {*seeds, *statistics} if seeds else ()
    columns = headers.assign(where, ["" if at in ignored else name for at, name in enumerate(header)], named)
    if not seeds and "return" not in columns:
        listed = ", ".join(name.strip() for name in header)
        raise InputError(f"{where}: no column of returns among {listed}; name it with --column")
    if len(set(seeds.values())) < len(seeds):
        raise InputError(f"{where}: two columns have the same seed; keep one measure of one arm in a file")
    return columns, seeds


@dataclass
class _Run:
    """One run's rows of a sheet, while they are being checked."""

    sheet: Sheet
    rows: np.ndarray
    steps: np.ndarray
    returns: np.ndarray
    doubts: dict[str, list[str]]  # the file's: for each way of settling one, the first line of each run that has it

    def drop_gaps(self, column: int, padded: bool) -> None:
        """A wide file pads its shorter runs, with blanks or with NaN."""
        missing = ~np.isfinite(self.returns) if padded else np.isnan(self.returns)
        gaps = missing & (self.steps < self.steps[~missing].max()) if padded and not missing.all() else missing
        if gaps.any():
            problem = f"no value under {self.sheet.header[column].strip()!r}"
            self._doubt(self.rows[gaps][0], problem, "such rows are skipped")
        self._keep(~missing)

    def is_episodic(self, lengths: np.ndarray, episodes: np.ndarray | None) -> bool:
        """Whether the rows are shown to be separate episodes, which parallel environments may end at one step."""
        if lengths[self.rows].sum() <= self.steps.max(initial=0):
            return True
        if episodes is None:
            return False
        numbers = episodes[self.rows]
        if len(set(numbers)) == len(numbers) > 2:
            rises = np.diff(self.steps[order := np.argsort(numbers)])
            if rises.min() < 0 or not rises.any():
                raise self.sheet.error(
                    self.rows[order[rises.argmin() + 1]],
                    "the step does not grow with the episodes. If that column is each episode's length, say so with "
                    "--column length=NAME; if this is several runs, add the column that tells them apart",
                )
        return len(set(zip(self.steps, numbers, strict=True))) == len(self.steps)

    def settle_repeats(self) -> None:
        repeated = np.unique(self.steps, return_counts=True)[1] > 1
        if not repeated.any():
            return
        again = np.flatnonzero(pd.Index(self.steps).duplicated())[0]
        first = self.sheet.lines[self.rows[np.argmax(self.steps == self.steps[again])]]
        problem = f"step {self.steps[again]:,} of this run is duplicated from line {first}"
        if repeated.mean() >= FINISHED_SHARE:  # a second whole run, not an attempt that was abandoned
            raise self.sheet.error(
                self.rows[again],
                f"{problem}, as are nearly all its steps. Remove the copy, or add the column that tells the runs "
                "apart; if the rows are separate episodes of one run, give --pool-repeats",
            )
        problem += f" ({repeated.sum()} of its {len(repeated)} steps are)"
        self._doubt(self.rows[again], problem, "equal rows count once, and unequal ones are averaged")
        self._keep(~pd.MultiIndex.from_arrays([self.steps, self.returns]).duplicated())

    def _doubt(self, row: int, problem: str, outcome: str) -> None:
        self.doubts.setdefault(outcome, []).append(str(self.sheet.error(row, problem)))

    def _keep(self, kept: np.ndarray) -> None:
        self.rows, self.steps, self.returns = self.rows[kept], self.steps[kept], self.returns[kept]


def _summarized(doubts: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for outcome, (first, *others) in doubts.items():
        yield first + f", and likewise in {counted(len(others), 'other run')}" * bool(others) + f"; {outcome}"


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
        folded = pd.factorize(np.array([cells.folded(name) for name in names], object))[0][raw_codes]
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


def _counted(sheet: Sheet, rows: np.ndarray, measures: Sequence[int], named: bool) -> tuple[np.ndarray, str]:
    """Without a clock, rows are episodes in order; but if each is `named` as a run of its own, it is a final score."""
    if named and len(rows) == 1:
        return np.ones(1, np.int64), FINAL_SCORES
    index = [cell.strip() for cell in sheet.cells[rows, 0]]
    indexed = not sheet.header[0].strip() and all(map(str.isdecimal, index))  # as pandas writes
    # Any other column of numbers might be a clock that is not recognized.
    others = [cell for column, cell in enumerate(sheet.cells[rows[0]]) if column >= indexed and column not in measures]
    if len(rows) > 1 and len(measures) == 1 and (named or any(map(cells.is_number, others))):
        raise sheet.error(rows[1], "a second row of one run, but no column of steps; name it with --column step=NAME")
    steps = np.array(index, np.int64) if indexed else np.arange(len(rows))
    return steps + (steps.min() == 0), _UNITS["episode"]


def _one_column(text: Text, known: Mapping[str, str], reading: Reading) -> Log:
    """A return on each line, in the order of the episodes."""
    head = [line.strip().rstrip(",;").strip('"') for line in text.head()]
    start = next((index for index, line in enumerate(head) if cells.is_number(line)), len(head))
    wanted = re.escape(headers.key(reading.columns.get("return", ""))) or ".*(return|reward|score).*|r"
    named = [index for index, line in enumerate(head[:start]) if re.fullmatch(wanted, headers.key(line))]
    above = head[start - 1] if start else ""
    if not named and (start == len(head) or above[:1] not in ("", "#") or "return" in reading.columns):
        line = start if above and start < len(head) else next(at for at, line in enumerate([*head, "?"], 1) if line)
        raise InputError(
            f"{text.path}, line {line}: found no table of returns. Expected a header such as env,arm,seed,step,return, "
            "or a column for each seed, or one column of returns; --column names other columns"
        )
    # A header is one of few words, and what follows it must be numbers. A longer line is a title.
    if named and len(head[named[-1]].split()) <= 2:
        start = named[-1] + 1
    title = head[named[-1]] if named else ""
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
    run = _Run(sheet, rows, rows + 1, cells.numbers(sheet, [0], reading.decimal)[0], {})
    run.drop_gaps(0, padded=False)
    if not run.rows.size:
        raise sheet.error(0, "no row has a return")
    reading.notes.extend(_summarized(run.doubts))
    return Log(text.path, known, rows_of(run.steps, run.returns), _UNITS["episode"])
