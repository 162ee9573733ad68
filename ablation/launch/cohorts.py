"""Grouping runs into cohorts, and cohorts into the workers' tasks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ablation.envs.lookup import EnvSource, TensorSource
from ablation.study.specs import RunSpec
from ablation.training.agent import cohort_key


@dataclass(frozen=True)
class Cohort:
    runs: Sequence[RunSpec]
    source: EnvSource


@dataclass(frozen=True)
class Task:
    """Cohorts that one worker trains in turn."""

    device: str
    cohorts: Sequence[Cohort]


def form_cohorts(
    runs: Sequence[RunSpec], envs: Mapping[str, EnvSource], devices: Sequence[str], most: int | None
) -> list[Cohort]:
    """Cohorts of even sizes up to `most`, and enough of each kind that no worker is left idle."""
    alike: dict[object, list[RunSpec]] = {}
    for run in runs:
        alike.setdefault(cohort_key(run), []).append(run)
    cohorts = []
    for members in alike.values():
        source = envs[members[0].env]
        size = most or _default_size(members[0], source, on_gpu=devices[0] != "cpu")
        if members[0].settings.train.episodes_per_update:
            size = 1  # each run's batch has a length of its own
        rounds = math.ceil(len(members) / size / len(devices))
        count = min(rounds * len(devices), len(members))
        edges = [len(members) * index // count for index in range(count + 1)]
        cohorts += [Cohort(members[start:end], source) for start, end in pairwise(edges)]
    return cohorts


def assign(cohorts: Sequence[Cohort], devices: Sequence[str]) -> list[Task]:
    """On CPUs any free worker takes the next cohort. A GPU's share is one task, so that it keeps one process."""
    if devices[0] == "cpu":
        return [Task("cpu", [cohort]) for cohort in cohorts]
    return [Task(device, cohorts[index :: len(devices)]) for index, device in enumerate(devices[: len(cohorts)])]


def _default_size(run: RunSpec, source: EnvSource, *, on_gpu: bool) -> int:
    if source.spaces.pixels or run.settings.train.network != "mlp":
        return 16 if on_gpu else 1  # one run's images already keep a core busy
    if isinstance(source, TensorSource):
        return 1024 if on_gpu else 64
    return 16  # stepping in Python takes most of the time, and more runs would only take memory
