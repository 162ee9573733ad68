"""A task as functions of tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ablation.envs.spaces import Spaces


class Dynamics(ABC):
    """A task that steps every environment of every run at once.

    A state is float64 `[variables, runs, envs]`, and holds everything that changes. Each method is a function of its
    arguments alone, and treats each environment by itself.
    """

    spaces: Spaces
    """`Spaces(observation_shape, actions)` for one of `actions` choices. With `bounds=(lows, highs)`, a vector of
    that length. With `choices=(3, 2)` and `actions=5`, their sum, several choices at once."""
    time_limit: int
    """An episode is truncated after this many steps."""
    start: Sequence[tuple[float, float]]
    """For each variable, the interval from which its start is drawn uniformly."""
    noise: int = 0
    """How many of the last variables are drawn anew, from the same intervals, after every step."""

    @abstractmethod
    def advance(self, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The next state, the `[runs, envs]` reward, and whether that state is terminal.

        `actions` are int64 `[runs, envs]` or `[runs, envs, choices]`, or float32 `[runs, envs, actions]`.
        """

    def begin(self, draws: Tensor) -> Tensor:
        """An episode's first state, from the uniform draws of `start`."""
        return draws

    def observe(self, state: Tensor) -> Tensor:
        """`[runs, envs, *observation_shape]`"""
        return state.movedim(0, -1)

    def info(self, state: Tensor) -> Mapping[str, Tensor]:
        """`[runs, envs]` values by name, which `[metrics]` can record from an episode's last state."""
        return {}

    def render(self, state: np.ndarray) -> np.ndarray | None:
        """A picture of one environment's `[variables]` for a video, as `[height, width, 3]` bytes."""
        return None


class Guarded(Dynamics):
    """Somebody else's task, which gets only actions within its bounds, and may give any type of number."""

    def __init__(self, task: Dynamics, time_limit: int | None = None):
        self._task = task
        self.spaces, self.start, self.noise = task.spaces, task.start, task.noise
        self.time_limit = time_limit or task.time_limit
        self._bounds: dict[torch.device, Tensor] = {}

    def advance(self, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.spaces.bounds is not None:
            if actions.device not in self._bounds:
                self._bounds[actions.device] = actions.new_tensor(self.spaces.bounds)
            # A diverged run acts until its cohort ends, and a NaN that became an index would stop them all.
            actions = actions.nan_to_num(0, 0, 0).clamp(*self._bounds[actions.device])
        state, rewards, terminated = self._task.advance(state, actions)
        return state.double(), rewards.double(), terminated

    def begin(self, draws: Tensor) -> Tensor:
        return self._task.begin(draws).double()

    def observe(self, state: Tensor) -> Tensor:
        return self._task.observe(state)

    def info(self, state: Tensor) -> Mapping[str, Tensor]:
        return self._task.info(state)

    def render(self, state: np.ndarray) -> np.ndarray | None:
        return self._task.render(state)
