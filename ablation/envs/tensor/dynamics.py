"""A task as functions of tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from torch import Tensor

from ablation.envs.spaces import Spaces


class Dynamics(ABC):
    """A task that steps every environment of every run at once.

    A state is float64 `[variables, runs, envs]`, and holds everything that changes. Each method is a function of its
    arguments alone, and treats each environment by itself.
    """

    spaces: Spaces
    time_limit: int  # an episode is truncated after this many steps
    start: Sequence[tuple[float, float]]  # for each variable, the interval from which its start is drawn uniformly
    noise: int = 0  # how many of the last variables are drawn anew, from the same intervals, after every step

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
