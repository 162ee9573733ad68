"""Adding raw rewards up into whole episodes, on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ablation.envs.interface import Saved
from ablation.training.saving import stacked


class Episode(NamedTuple):
    run: int
    env: int
    step: int  # the run's agent steps, over all its environments, when the episode ended
    score: float
    length: int


class Episodes:
    def __init__(self, runs: int, num_envs: int):
        self.steps = 0
        self._scores = np.zeros((runs, num_envs))
        self._lengths = np.zeros((runs, num_envs), np.int64)

    def add(self, rewards: Tensor, finished: Tensor) -> list[Episode]:
        """The episodes that end within `[runs, time, envs]` further steps, in order of time."""
        episodes = []
        for reward, ended in zip(*(x.cpu().numpy().swapaxes(0, 1) for x in (rewards, finished)), strict=True):
            self.steps += reward.shape[1]
            self._scores += reward
            self._lengths += 1
            if ended.any():
                columns = (x.tolist() for x in (*ended.nonzero(), self._scores[ended], self._lengths[ended]))
                episodes += [
                    Episode(run, env, self.steps, score, length)
                    for run, env, score, length in zip(*columns, strict=True)
                ]
                self._scores[ended] = self._lengths[ended] = 0
        return episodes

    def save(self, run: int) -> Saved:
        return {"steps": np.array(self.steps), "scores": self._scores[run], "lengths": self._lengths[run]}

    def restore(self, saved: Sequence[Saved], restarted: np.ndarray) -> None:
        """Where `[runs, envs]` flags say so, the episode that was under way is dropped: it will never end."""
        self.steps = int(saved[0]["steps"])
        self._scores, self._lengths = (np.where(restarted, 0, stacked(saved, name)) for name in ("scores", "lengths"))
