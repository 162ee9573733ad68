"""A run's training state as named arrays. It is saved run by run, so that it can be restored into any cohort."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from ablation.envs.interface import Saved


class Saves(Protocol):
    def save(self, run: int) -> Saved: ...


class Resume(NamedTuple):
    saved: list[Saved]  # by run, all from the same step; emptied once it is restored
    report: Callable[[np.ndarray], None]  # is told `[runs, envs]`: which environments did not come back as they were


def save_parts(parts: Mapping[str, Saves], run: int) -> dict[str, np.ndarray]:
    return {f"{part}/{name}": value for part, owner in parts.items() for name, value in owner.save(run).items()}


def on_host(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy() for name, value in tensors.items()}
