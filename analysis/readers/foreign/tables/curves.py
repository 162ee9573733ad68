"""One run's rows of a table, with their gaps and repeats."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from analysis.readers.foreign import clocks
from analysis.readers.foreign.logs import FINISHED_SHARE, Tally
from analysis.readers.foreign.tables.delimited import Sheet
from analysis.readers.foreign.tables.rows import side_by_side
from analysis.text.numbers import counted


@dataclass
class Doubts:
    """A file's choices: for each way of settling one, the first line of each run that has it."""

    tally: Tally
    lines: dict[str, list[str]] = field(default_factory=dict)

    def add(self, where: str, problem: str, outcome: str) -> None:
        self.lines.setdefault(outcome, []).append(f"{where}: {problem}")

    def notes(self) -> Iterator[str]:
        for outcome, (first, *others) in self.lines.items():
            yield first + f", and likewise in {counted(len(others), 'other run')}" * bool(others) + f"; {outcome}"


@dataclass(frozen=True)
class Curve:
    sheet: Sheet
    rows: np.ndarray  # in the order of the file
    steps: np.ndarray
    returns: np.ndarray
    doubts: Doubts

    def only(self, kept: np.ndarray, why: str = "") -> "Curve":
        if why:
            self.doubts.tally.rows[why] += int((~kept).sum())
        return replace(self, rows=self.rows[kept], steps=self.steps[kept], returns=self.returns[kept])

    def without_gaps(self, column: int, padded: bool = False, usual: bool = False) -> "Curve":
        """A wide file is `padded` where its shorter runs end, with blanks or with NaN."""
        missing = ~np.isfinite(self.returns) if padded else np.isnan(self.returns)
        gaps = missing & (self.steps < self.steps[~missing].max()) if padded and not missing.all() else missing
        if gaps.any() and not usual:
            problem = f"no value under {self.sheet.header[column].strip()!r}"
            self.doubts.add(self.sheet.where(self.rows[gaps][0]), problem, "such rows are skipped")
        return self.only(~missing, "" if padded else "with no score")

    def is_episodic(self, lengths: np.ndarray, episodes: np.ndarray | None) -> bool:
        """Whether the rows are shown to be separate episodes, which parallel environments may end at one step."""
        if lengths[self.rows].sum() <= self.steps.max(initial=0):
            return True
        if episodes is None:
            return False
        numbers = episodes[self.rows]
        if len(set(numbers)) < len(numbers):
            # Each worker may count its own episodes, but so does each of several runs.
            return len(set(zip(self.steps, numbers, strict=True))) == len(numbers) and not clocks.ends_twice(self.steps)
        rises = np.diff(self.steps[order := np.argsort(numbers)])
        if len(numbers) > 2 and (rises.min() < 0 or not rises.any()):
            raise self.sheet.error(
                self.rows[order[rises.argmin() + 1]],
                "the step does not grow with the episodes. If that column is each episode's length, say so with "
                "--column length=NAME; if this is several runs, add the column that tells them apart",
            )
        return True

    def without_repeats(self, unused: Sequence[int], seeded: bool) -> "Curve":
        """`unused` are the columns that might tell several runs apart. A `seeded` run may have been launched twice."""
        repeated = np.unique(self.steps, return_counts=True)[1] > 1
        falls = np.flatnonzero(np.diff(self.steps) < 0) + 1
        copies = pd.MultiIndex.from_arrays([self.steps, self.returns]).duplicated() if repeated.any() else None
        if copies is not None:
            again = np.flatnonzero(pd.Index(self.steps).duplicated())[0]
            first = self.sheet.lines[self.rows[np.argmax(self.steps == self.steps[again])]]
            problem = f"step {self.steps[again]:,} of this run is duplicated from {self.sheet.place} {first}"
            if repeated.mean() >= FINISHED_SHARE:  # a second whole run, not an attempt that was abandoned
                mend = "If that is a copy, remove it. " * bool(copies.mean() >= 0.5) + self._advice(unused)
                raise self.sheet.error(
                    self.rows[again],
                    f"{problem}, as are nearly all its steps. {mend}; if the rows are separate episodes of one run, "
                    "give --pool-repeats",
                )
        distinct = self.steps if copies is None else self.steps[~copies]
        if falls.size and (clocks.ends_twice(distinct) or (not seeded and clocks.starts_twice(self.steps))):
            back = f"the clock goes back from {self.steps[falls[0] - 1]:,} to {self.steps[falls[0]]:,}"
            mend = f"{self._advice(unused)}; if all the rows are episodes of one run, give --pool-repeats"
            raise self.sheet.error(self.rows[falls[0]], f"{back}. {mend}")
        if copies is None:
            return self
        outcome = "equal rows count once, and unequal ones are averaged"
        outcome += " (with --runs resume, the later replace the earlier)" * (len(falls) == 1)
        problem += f" ({repeated.sum()} of its {len(repeated)} steps are)"
        self.doubts.add(self.sheet.where(self.rows[again]), problem, outcome)
        return self.only(~copies, "given twice")

    def _advice(self, unused: Sequence[int]) -> str:
        """Only what would give each run its own rows."""
        runs = max(len(clocks.stretches(self.steps)), np.unique(self.steps, return_counts=True)[1].max())
        for column in unused if self.steps.min() < self.steps.max() else ():
            parts = side_by_side(self.sheet.cells[self.rows, column], self.steps)
            if 1 < len(parts) <= runs and all(len(set(self.steps[part])) >= 0.9 * len(part) for part in parts):
                name = self.sheet.header[column].strip()
                return (
                    f"The column {name!r} tells these rows apart: give --column {f'seed={name}'!r} if it names runs, "
                    f"{f'arm={name}'!r} for arms or {f'point={name}'!r} for a setting, or keep one of its values"
                )
        lengths = [len(part) for part in clocks.stretches(self.steps)]
        if self.steps.min() == self.steps.max() or 1 < len(lengths) == runs:
            return clocks.ADVICE
        return (
            clocks.ADVICE
            if len(lengths) > 1 and np.median(lengths) >= 5
            else "Add the column that tells the runs apart"
        )
