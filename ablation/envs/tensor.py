"""A whole cohort's environments as one state tensor on the training device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ablation.envs.classic import Dynamics
from ablation.envs.interface import Generators, Step

_BLOCK = 64  # steps' worth of start states drawn at once


class TensorEnvs:
    def __init__(self, dynamics: Dynamics, generators: Generators, num_envs: int, device: torch.device):
        self._dynamics = dynamics
        self._starts = _start_states(dynamics, generators, num_envs, device)

    def reset(self) -> Tensor:
        self.state = next(self._starts)
        self._age = torch.zeros_like(self.state[0], dtype=torch.int64)
        return self._dynamics.observe(self.state).float()

    def step(self, actions: Tensor) -> Step:
        reached, rewards, terminated = self._dynamics.advance(self.state, actions)
        age = self._age + 1
        truncated = (age >= self._dynamics.time_limit) & ~terminated
        finished = terminated | truncated
        self.state = torch.where(finished, next(self._starts), reached)
        self._age = age.masked_fill(finished, 0)
        # Asking whether anything was truncated is free on a CPU, but would make a GPU wait.
        none_cut = truncated.is_cpu and not truncated.any()
        cut_off = None if none_cut else self._dynamics.observe(reached).float()
        return Step(self._dynamics.observe(self.state).float(), rewards, terminated, truncated, finished, cut_off)

    def close(self) -> None:
        pass


def _start_states(dynamics: Dynamics, generators: Generators, num_envs: int, device: torch.device) -> Iterator[Tensor]:
    """A candidate `[variables, runs, envs]` for every step, so that no draw depends on who ended."""
    low, high = np.array(dynamics.start).T[..., None, None]
    while True:
        block = np.stack([generator.random((_BLOCK, len(low), num_envs)) for generator in generators], 2)
        yield from torch.from_numpy(low + (high - low) * block).to(device)
