"""What a launch would compare: each arm against the baseline."""

from collections import Counter
from typing import Any

from ablation.launch.launch import Launch
from ablation.study.checks import shown
from ablation.study.settings import SITES, Settings


def overview(launch: Launch) -> list[dict[str, Any]]:
    """A row for each environment, algorithm, arm and sweep point."""
    study = launch.grid.study
    settings = {run.group: run.settings for run in launch.grid.runs}
    missing = Counter(run.group for run in launch.missing())
    rows = []
    for group, runs in Counter(run.group for run in launch.selected).items():
        env, algo, arm, point = group
        twins = [other for other in study.arms if settings[env, algo, other, point] == settings[group]]
        rows.append(
            {
                "env": env,
                "algo": algo,
                "arm": arm,
                "point": point,
                "differences": _differences(settings[env, algo, study.baseline, point], settings[group]),
                "same_as": ", ".join(twin for twin in twins if twin != arm),
                "done": runs - missing[group],
                "missing": missing[group],
            }
        )
    return rows


def _differences(baseline: Settings, arm: Settings) -> str:
    changes = []
    for key, (old, new) in baseline.differences(arm).items():
        if key in SITES:
            changes.append(f"{key} = {new or 'nothing'}" + (f" instead of {old}" if old else ""))
        elif key.startswith("train."):
            changes.append(f"{key} = {shown(new)} instead of {shown(old)}")
    return "; ".join(changes)
