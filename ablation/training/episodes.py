"""Adding raw rewards up into whole episodes, on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ablation.envs.interface import Saved


class Episode(NamedTuple):
    run: int
    env: int
    step: int  # the run's agent steps, over all its environments, when the episode ended
    score: float
    length: int
    info: Sequence[float] = ()  # at its last step


class Episodes:
    def __init__(self, runs: int, num_envs: int):
        self.steps = 0
        self._scores = np.zeros((runs, num_envs))
        self._lengths = np.zeros((runs, num_envs), np.int64)

    def add(self, rewards: Tensor, finished: Tensor, info: Tensor | None = None) -> list[Episode]:
        """The episodes that end within `[runs, time, envs]` further steps, in order of time."""
        episodes = []
        info = rewards.new_empty(*rewards.shape, 0) if info is None else info
        for reward, ended, told in zip(
            *(x.cpu().numpy().swapaxes(0, 1) for x in (rewards, finished, info)), strict=True
        ):
            self.steps += reward.shape[1]
            self._scores += reward
            self._lengths += 1
            if ended.any():
                columns = (
                    x.tolist() for x in (*ended.nonzero(), self._scores[ended], self._lengths[ended], told[ended])
                )
                episodes += [
                    Episode(run, env, self.steps, score, length, values)
                    for run, env, score, length, values in zip(*columns, strict=True)
                ]
                self._scores[ended] = self._lengths[ended] = 0
        return episodes

    def save(self, run: int) -> Saved:
        return {"steps": np.array(self.steps), "scores": self._scores[run], "lengths": self._lengths[run]}

    def restore(self, saved: Sequence[Saved]) -> None:
        self.steps = int(saved[0]["steps"])
        self._scores, self._lengths = (np.stack([run[name] for run in saved]) for name in ("scores", "lengths"))

    def drop(self, restarted: np.ndarray) -> None:
        """Forget the episode that was under way where `[runs, envs]` flags say so: it will never end."""
        self._scores[restarted] = self._lengths[restarted] = 0
