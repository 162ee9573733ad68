"""The runs of a study, as the rest of the package sees them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd


class Family(NamedTuple):
    """The arms that are compared with each other."""

    env: str
    algo: str
    point: str

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.env, self.algo.upper(), self.point]))


@dataclass(frozen=True)
class Run:
    family: Family
    arm: str
    seed: int
    budget: int
    train: Mapping[str, object]  # its training settings
    diverged_at: int | None  # the step
    # Read on demand, so that a large study is never in memory at once.
    episodes: Callable[[], pd.DataFrame]  # step, return, length
    updates: Callable[[], pd.DataFrame]  # step, then the losses and other statistics


@dataclass(frozen=True)
class Unfinished:
    family: Family
    arm: str
    seed: int
    status: str


@dataclass(frozen=True)
class Results:
    name: str
    baseline: str
    arms: Sequence[str]  # in the order in which to show them
    runs: Sequence[Run]  # done or diverged
    unfinished: Sequence[Unfinished]
    random: dict[str, float]  # the random policy's score, by environment
