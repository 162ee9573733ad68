"""From a cohort's iterations to each run's files."""

import math
from collections.abc import Sequence

import numpy as np

from ablation.store.writer import RunWriter
from ablation.training.agent import Agent
from ablation.training.loop import Iteration
from ablation.training.update import STATISTICS

_ROWS = 200  # of updates.csv, at most


class Recorder:
    """What a run's files hold depends on that run alone, never on when its neighbours end."""

    def __init__(self, agent: Agent, writers: Sequence[RunWriter], steps: int):
        self.live = dict(enumerate(writers))
        self._agent = agent
        self._budget = steps
        self._total_updates = math.ceil(steps / agent.train.num_envs) // agent.train.rollout
        self._updates = self._unwritten = 0
        self._sums = np.zeros((len(writers), len(STATISTICS)))

    def record(self, iteration: Iteration) -> None:
        for episode in iteration.episodes:
            if episode.run in self.live:
                self.live[episode.run].add_episode(episode.step, episode.score, episode.length)
        for writer in self.live.values():
            writer.steps = iteration.steps

        for run in self.live.keys() & np.flatnonzero(~iteration.finite).tolist():
            reason = f"a reward, value, loss or parameter was not finite by step {iteration.steps}"
            self.live.pop(run).finish("diverged", reason=reason)
        if iteration.statistics is not None:
            self._add_update(iteration.steps, np.where(iteration.finite[:, None], iteration.statistics, 0))
        if iteration.steps >= self._budget:
            for run in list(self.live):
                tensors = {name: value.cpu().numpy() for name, value in self._agent.tensors_of(run).items()}
                self.live.pop(run).finish("done", agent=tensors)

    def _add_update(self, steps: int, statistics: np.ndarray) -> None:
        self._sums += statistics
        self._unwritten += 1
        self._updates += 1
        if self._row_of(self._updates) == self._row_of(self._updates - 1):
            return
        rows = [dict(zip(STATISTICS, means, strict=True)) for means in (self._sums / self._unwritten).tolist()]
        for chains in self._agent.sites:
            for run, column, value in chains.effects():
                rows[run][column] = value
        for run, writer in self.live.items():
            writer.add_update(steps, rows[run])
        self._sums[:] = self._unwritten = 0

    def _row_of(self, updates: int) -> int:
        return updates * _ROWS // self._total_updates
