"""From a cohort's iterations to each run's files."""

import math
from collections.abc import Sequence

import numpy as np

from ablation.envs.interface import Saved
from ablation.store.writer import RunWriter
from ablation.training.agent import Agent
from ablation.training.loop import Iteration
from ablation.training.saving import Resume, on_host, part_of, save_parts, stacked
from ablation.training.update import STATISTICS

_ROWS = 200  # of updates.csv, at most


class Recorder:
    """What a run's files hold depends on that run alone, never on when its neighbours end."""

    def __init__(self, agent: Agent, writers: Sequence[RunWriter], steps: int):
        self.live = dict(enumerate(writers))
        self._agent = agent
        self._budget = steps
        train = agent.train
        # The step of the last update, where that is known beforehand.
        self._last = math.ceil(steps / train.num_envs) // train.rollout * train.batch if train.rollout else steps
        self._updated_at = self._unwritten = 0
        self._sums = np.zeros((len(writers), len(STATISTICS)))
        for writer in writers:
            writer.describe(actions={"discrete": agent.spaces.discrete, "size": agent.spaces.actions})

    def resume(self) -> Resume | None:
        """Take up the writers' checkpoints, if they have any. The result is for the loop, which holds the rest."""
        saved = [writer.saved for writer in self.live.values() if writer.saved is not None]
        if not saved:
            return None
        own = part_of(saved, "recorder")
        self._sums = stacked(own, "sums")
        self._updated_at, self._unwritten = own[0]["counts"].tolist()

        def report(astray: np.ndarray) -> None:
            saved.clear()  # or a copy of every network would be held to the end
            for run, writer in self.live.items():
                writer.resumed(int(astray[run].sum()))

        return Resume(saved, report)

    def save(self, run: int) -> Saved:
        return {"sums": self._sums[run], "counts": np.array([self._updated_at, self._unwritten])}

    def checkpoint(self, iteration: Iteration) -> None:
        """Save every unfinished run, as the iteration just recorded left it."""
        for run, writer in self.live.items():
            writer.checkpoint({**iteration.save(run), **save_parts({"recorder": self}, run)})

    def record(self, iteration: Iteration) -> None:
        for episode in iteration.episodes:
            if episode.run in self.live:
                self.live[episode.run].add_episode(episode.step, episode.score, episode.length)
        for writer in self.live.values():
            writer.steps = iteration.steps

        for run in self.live.keys() & np.flatnonzero(~iteration.finite).tolist():
            reason = f"a reward, value, loss or parameter was not finite by step {iteration.steps}"
            self.live.pop(run).finish("diverged", reason=reason)
        for episode in iteration.evaluations:
            if episode.run in self.live:
                self.live[episode.run].add_evaluation(episode.step, episode.score, episode.length)
        if iteration.statistics is not None:
            self._add_update(iteration.steps, np.where(iteration.finite[:, None], iteration.statistics, 0))
        if iteration.steps >= self._budget:
            if self._unwritten:
                self._write_row()
            remark = (
                None
                if self._updated_at
                else "the budget ended before train.episodes_per_update episodes, so nothing was learned"
            )
            for run in list(self.live):
                self.live.pop(run).finish("done", agent=on_host(self._agent.tensors_of(run)), reason=remark)

    def _add_update(self, steps: int, statistics: np.ndarray) -> None:
        self._sums += statistics
        self._unwritten += 1
        before, self._updated_at = self._updated_at, steps
        if steps * _ROWS // self._last > before * _ROWS // self._last:
            self._write_row()

    def _write_row(self) -> None:
        rows = [dict(zip(STATISTICS, means, strict=True)) for means in (self._sums / self._unwritten).tolist()]
        for chains in self._agent.sites:
            for run, column, value in chains.effects():
                rows[run][column] = value
        for run, writer in self.live.items():
            writer.add_update(self._updated_at, rows[run])
        self._sums[:] = self._unwritten = 0
