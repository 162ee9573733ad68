"""A run's training state as named arrays. It is saved run by run, so that it can be restored into any cohort."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ablation.envs.interface import Saved


class Saves(Protocol):
    def save(self, run: int) -> Saved: ...


class Resume(NamedTuple):
    saved: Sequence[Saved]  # by run, all from the same step
    report: Callable[[np.ndarray], None]  # is told `[runs, envs]`: which environments did not come back as they were


def save_parts(parts: Mapping[str, Saves], run: int) -> dict[str, np.ndarray]:
    return {f"{part}/{name}": value for part, owner in parts.items() for name, value in owner.save(run).items()}


def part_of(saved: Sequence[Saved], part: str) -> list[Saved]:
    """What `save_parts` took from one part, by run."""
    prefix = f"{part}/"
    return [{name.removeprefix(prefix): run[name] for name in run if name.startswith(prefix)} for run in saved]


def stacked(saved: Sequence[Saved], name: str) -> np.ndarray:
    """`[runs, ...]`"""
    return np.stack([run[name] for run in saved])


def on_host(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy() for name, value in tensors.items()}


def on_device(saved: Saved, device: torch.device) -> dict[str, Tensor]:
    return {name: torch.tensor(value, device=device) for name, value in saved.items()}
