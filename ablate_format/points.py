"""Sweep points, such as `lr=0.001,reward_scale=10.0`: which of their settings are tuned, and which are conditions."""

import re
from collections.abc import Iterable, Mapping

TUNED = "tuned"  # the point at which each arm has its own best values
CONDITIONS = frozenset({"reward_scale"})  # `[train]` keys that describe the task: nobody gets to choose the best


def settings_of(point: str) -> dict[str, str]:
    """Each swept key's value, as text. Another tool's point may be a bare name, which is a key with no value."""
    parts = re.split(r",(?=[^,=]+=)", point) if point else []
    return {key: value for key, _, value in (part.partition("=") for part in parts)}


def is_tuned(point: str) -> bool:
    return point == TUNED or point.endswith(f",{TUNED}")


def tuned_point(point: str) -> str:
    """Where `point` competes with the others of its condition: `tuned`, or such as `reward_scale=10.0,tuned`."""
    return ",".join([*(f"{key}={value}" for key, value in settings_of(point).items() if key in CONDITIONS), TUNED])


def candidates(points: Mapping[str, Iterable[str]]) -> dict[str, dict[str, list[str]]]:
    """From each arm's `points`, the points at which arms are compared in the end, and what each arm may choose there.

    Under each condition that is its tuned point, or the one point that there is.
    """
    grouped: dict[str, dict[str, list[str]]] = {}
    for arm, own in points.items():
        for point in own:
            grouped.setdefault(tuned_point(point), {}).setdefault(arm, []).append(point)
    found = {}
    for tuned, arms in grouped.items():
        first, *others = {point for own in arms.values() for point in own}
        found[tuned if others else first] = arms
    return found
