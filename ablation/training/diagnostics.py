"""The rows of updates.csv: means over the updates in each 200th of the budget.

Another budget puts other updates together. So that a run can go on to one, the sums are also kept over spans ten
times as short as a row, from which the rows can be made again. Up to 2,000 updates, each is a span of its own.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from ablation.envs.interface import Saved
from ablation.normalizers.chain import Stage
from ablation.normalizers.effects import summarize
from ablation.normalizers.protocol import defines
from ablation.study.settings import Train
from ablation.training.agent import Agent
from ablation.training.update import STATISTICS

ROWS = 200  # at most
SPANS = 10 * ROWS

Row = dict[str, float]
_Columns = dict[str, list[float]]


def schedules(train: Train) -> list[str]:
    """The settings through which every update depends on the budget."""
    return [key for key in ("anneal", "anneal_clip") if getattr(train, key)]


class _Sums:
    """What some of the columns are made from, for the runs that have them."""

    def __init__(
        self, name: str, members: Sequence[int], width: int, spans: int, columns: Callable[[np.ndarray], _Columns]
    ):
        self.name, self.columns = name, columns
        self.places = {run: place for place, run in enumerate(members)}
        self.row = np.zeros((len(members), width))  # over the spans since the last row
        self.earlier = [np.zeros((0, width))] * len(members)  # the spans from before a resume
        self.spans = np.zeros((spans, len(members), width))


class Diagnostics:
    def __init__(self, agent: Agent, budget: int):
        train, runs = agent.train, len(agent.parameters)
        # The step of the last update, where that is known beforehand.
        self.last = math.ceil(budget / train.num_envs) // train.rollout * train.batch if train.rollout else budget
        self.updated_at = 0
        self._keeps_spans = not schedules(train)
        self.fits_any_budget = [self._keeps_spans] * runs

        self._stages = [stage for chains in agent.sites for stage in chains.stages]
        self._open = np.zeros((runs, len(STATISTICS) + 1))  # since the last span; the last column counts updates
        self._ends: list[int] = []
        self._earlier_ends = [np.zeros(0, np.int64)] * runs
        spans = min(SPANS, self.last // train.batch) + 1 if self._keeps_spans else 0
        self._sums = [
            _Sums("statistics", range(runs), self._open.shape[1], spans, _means),
            *(
                _Sums(each.label, each.members, each.sums.shape[1], spans, partial(_effects, each))
                for each in self._stages
            ),
        ]

    def add(self, steps: int, statistics: np.ndarray) -> list[Row]:
        """Count one update's `[runs, statistics]`. Returns a row for each run, if one ends here."""
        self._open[:, :-1] += statistics
        self._open[:, -1] += 1
        before, self.updated_at = self.updated_at, steps
        if self._crosses(before, steps, SPANS if self._keeps_spans else ROWS):
            self._end_span(keep=self._keeps_spans)
        return self._end_row() if self._crosses(before, steps, ROWS) else []

    def rest(self) -> list[Row]:
        """The last row, if the budget has ended within one."""
        if self._open[:, -1].any():
            self._end_span(keep=False)
        return self._end_row() if self._sums[0].row[:, -1].any() else []

    def save(self, run: int) -> Saved:
        saved = {"sums": self._open[run, :-1], "counts": np.array([self.updated_at, int(self._open[run, -1])])}
        saved |= {f"row/{sums.name}": sums.row[place] for sums, place in self._of(run)}
        if self.fits_any_budget[run]:
            saved["ends"] = np.concatenate([self._earlier_ends[run], np.array(self._ends, np.int64)])
            for sums, place in self._of(run):
                saved[f"spans/{sums.name}"] = np.concatenate(
                    [sums.earlier[place], sums.spans[: len(self._ends), place]]
                )
        return saved

    def restore(self, run: int, saved: Saved) -> None:
        """Version 0.3 kept no spans. All that it had summed since the last row is taken for an open one."""
        self.updated_at, self._open[run, -1] = saved["counts"].tolist()
        self._open[run, :-1] = saved["sums"]
        self.fits_any_budget[run] = "ends" in saved
        for sums, place in self._of(run):
            sums.row[place] = saved[f"row/{sums.name}"] if "row/statistics" in saved else 0
            if self.fits_any_budget[run]:
                sums.earlier[place], self._earlier_ends[run] = saved[f"spans/{sums.name}"], saved["ends"]

    def rows_so_far(self, run: int) -> list[tuple[int, Row]]:
        """For a run that was restored from another budget: its rows as this budget has them, each with its step."""
        ends = self._earlier_ends[run]
        closing = np.array([self._crosses(*span, ROWS) for span in pairwise([0, *ends.tolist()])], bool)
        row_of = np.cumsum(closing) - closing
        columns: _Columns = {}
        for sums, place in self._of(run):
            rows = np.zeros((closing.sum() + 1, sums.row.shape[1]))
            with np.errstate(all="ignore"):
                np.add.at(rows, row_of, sums.earlier[place])  # in order, so that it rounds as `add` does
            sums.row[place] = rows[-1]
            columns |= sums.columns(rows[:-1])
        return [(step, _row(columns, index)) for index, step in enumerate(ends[closing].tolist())]

    def _crosses(self, before: int, after: int, parts: int) -> bool:
        return after * parts // self.last > before * parts // self.last

    def _end_span(self, *, keep: bool) -> None:
        spans = [self._open, *(stage.sums.cpu().numpy() for stage in self._stages)]
        with np.errstate(all="ignore"):  # a diverged run stays in its cohort
            for sums, span in zip(self._sums, spans, strict=True):
                sums.row += span
                if keep:
                    sums.spans[len(self._ends)] = span
        if keep:
            self._ends.append(self.updated_at)
        self._open[:] = 0
        for stage in self._stages:
            stage.sums.zero_()

    def _end_row(self) -> list[Row]:
        rows: list[Row] = [{} for _ in self._open]
        for sums in self._sums:
            columns = sums.columns(sums.row)
            for run, values in zip(sums.places, zip(*columns.values(), strict=True), strict=True):
                rows[run].update(zip(columns, values, strict=True))
            sums.row[:] = 0
        return rows

    def _of(self, run: int) -> Iterator[tuple[_Sums, int]]:
        return ((sums, sums.places[run]) for sums in self._sums if run in sums.places)


def _row(columns: _Columns, index: int) -> Row:
    return {name: values[index] for name, values in columns.items()}


def _means(sums: np.ndarray) -> _Columns:
    return dict(zip(STATISTICS, (sums[:, :-1] / sums[:, -1:]).T.tolist(), strict=True))


def _effects(stage: Stage, sums: np.ndarray) -> _Columns:
    columns = summarize(torch.from_numpy(sums), clips=defines(stage.normalizer, "was_clipped"))
    return {f"{stage.label}.{name}": values.tolist() for name, values in columns.items()}
