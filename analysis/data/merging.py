"""The results of several sources as one study's."""

from collections.abc import Sequence
from pathlib import Path

from analysis.data.results import STEPS, Family, Results, Seed
from analysis.errors import InputError


def merged(parts: Sequence[tuple[Path, Results]]) -> Results:
    """Such as the shards of one study. Where they differ, the earlier source decides."""
    if len(parts) == 1:
        return parts[0][1]
    owners: dict[tuple[Family, str, Seed], int] = {}
    units: dict[str, tuple[str, Path]] = {}
    for index, (source, part) in enumerate(parts):
        for run in part.runs:
            if (owner := owners.setdefault((run.family, run.arm, run.seed), index)) != index:
                which = f"{run.family}, arm {run.arm}, seed {run.seed}"
                raise InputError(f"{parts[owner][0]} and {source} hold the same run ({which}); leave one out")
            unit, other = units.setdefault(run.family.env, (part.unit(run.family.env), source))
            if unit != part.unit(run.family.env):
                raise InputError(f"{other} and {source} do not count the same unit in {run.family.env}")
    every = [part for _, part in parts]
    unfinished = {run[:3]: run for part in every for run in part.unfinished if run[:3] not in owners}
    running = {(run.family, run.arm, run.seed): run for part in every for run in part.running}
    kept = {arm for part in every for arm in part.arms if arm not in part.dropped}
    return Results(
        name=" + ".join(dict.fromkeys(part.name for part in every)),
        baseline=every[0].baseline,
        arms=list(dict.fromkeys(arm for part in every for arm in part.arms)),
        runs=[run for part in every for run in part.runs],
        unfinished=list(unfinished.values()),
        random={env: score for part in every[::-1] for env, score in part.random.items()},
        labels={arm: label for part in every[::-1] for arm, label in part.labels.items()},
        factors=next((part.factors for part in every if part.factors), {}),
        units={env: unit for env, (unit, _) in units.items() if unit != STEPS},
        notes=[note for part in every for note in part.notes],
        readings=[reading for part in every for reading in part.readings],
        metrics={name: metric for part in every[::-1] for name, metric in part.metrics.items()},
        terms=next((part.terms for part in every if part.terms), None),
        report=next((part.report for part in every if part.report), {}),
        running=[run for key, run in running.items() if key not in owners],
        dropped=list(dict.fromkeys(arm for part in every for arm in part.dropped if arm not in kept)),
    )
