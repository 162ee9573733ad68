"""A sweep: how much each arm depends on the setting, and each arm at its own best value."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ablate_format.points import TUNED, candidates, is_tuned, settings_of
from analysis.data.results import Family, Results, seed_order
from analysis.data.scores import Arms, Scored, by_seed, values
from analysis.stats import inference

Points = dict[str, list[Scored]]  # one arm's runs, by sweep point
Sweep = dict[str, Points]  # by arm

_SENSITIVITY = [
    *("env", "algo", "arm", "points", "best_point", "worst_point"),
    *("sensitivity", "low", "high", "mean_over_points", "held_out_points"),
]


def sweeps(results: Results, families: Mapping[Family, Arms]) -> dict[Family, Sweep]:
    """Each environment and algorithm that has several points, with all of them, under its family at `tuned`."""
    found: dict[Family, Sweep] = {}
    for family, arms in families.items():
        for arm, runs in arms.items():
            if by_seed(runs):
                found.setdefault(family._replace(point=TUNED), {}).setdefault(arm, {})[family.point] = runs
    for sweep in found.values():
        for arm, points in sweep.items():
            sweep[arm] = {point: points[point] for point in results.swept(arm, points)}
    return {family: sweep for family, sweep in found.items() if family not in families and _is_swept(sweep)}


def tunings(found: Mapping[Family, Sweep]) -> dict[Family, Sweep]:
    """The part of a sweep from which each tuned family chooses: one condition's points. A condition is never chosen."""
    return {
        family._replace(point=point): part
        for family, sweep in found.items()
        for point, arms in candidates(sweep).items()
        if is_tuned(point) and _is_swept(part := {arm: {at: sweep[arm][at] for at in own} for arm, own in arms.items()})
    }


def tuned(sweep: Sweep, metric: str = "final", lower: bool = False) -> Arms:
    """Two-fold cross-validation: each half of the seeds is scored at the point that the other half found best.

    Choosing and scoring on the same seeds would reward an arm for its luck.
    """
    seeds = {each.run.seed for points in sweep.values() for runs in points.values() for each in runs}
    ordered = sorted(seeds, key=seed_order)
    halves = set(ordered[::2]), set(ordered[1::2])
    arms: Arms = {}
    for arm, points in sweep.items():
        held_out = []
        for choosing, scored in (halves, halves[::-1]):
            samples = {
                at: values([each for each in runs if each.run.seed in choosing], metric) for at, runs in points.items()
            }
            if means := {at: scores.mean() for at, scores in samples.items() if scores.size}:
                best = (min if lower else max)(means, key=means.__getitem__)
                held_out += [replace(each, held_out=True) for each in points[best] if each.run.seed in scored]
        if held_out:
            arms[arm] = sorted(held_out, key=lambda each: seed_order(each.run.seed))
    return arms


def chosen(runs: Sequence[Scored]) -> list[str]:
    """The points behind a tuned score: two, if the halves of the seeds disagree."""
    return list(dict.fromkeys(each.run.family.point for each in runs))


def sensitivity(found: Mapping[Family, Sweep], families: Mapping[Family, Arms]) -> pd.DataFrame:
    """The rows of sensitivity.csv. An arm's sensitivity is its best point's mean final return minus its worst's."""
    rows = []
    for family, sweep in found.items():
        at_best = [arms for other, arms in families.items() if other[:2] == family[:2] and is_tuned(other.point)]
        for arm, points in sweep.items():
            scores = {point: values(runs) for point, runs in points.items()}
            means = {point: float(each.mean()) for point, each in scores.items()}
            best, worst = max(means, key=means.__getitem__), min(means, key=means.__getitem__)
            held_out = chosen([each for arms in at_best for each in arms.get(arm, ())])
            estimate = means[best] - means[worst], *range_interval(list(scores.values()))
            key = family.env, family.algo, arm, len(points), best, worst
            rows.append((*key, *estimate, float(np.mean(list(means.values()))), "; ".join(held_out)))
    return pd.DataFrame(rows, columns=_SENSITIVITY)


def range_interval(samples: list[np.ndarray]) -> tuple[float, float]:
    """Bounds on the largest mean minus the smallest, from intervals that hold for all the means at once."""
    if len(samples) < 2 or min(map(len, samples)) < 2:
        return math.nan, math.nan
    bounds = [inference.mean_interval(each, alpha=inference.ALPHA / len(samples))[1:] for each in samples]
    pairs = list(itertools.permutations(bounds, 2))
    low = max(float(upper[0] - lower[1]) for upper, lower in pairs)
    return max(low, 0.0), max(float(upper[1] - lower[0]) for upper, lower in pairs)


def _is_swept(sweep: Sweep) -> bool:
    """Some arm has several points, or a setting of its own, so that the arms meet at no point that was trained."""
    keys = {frozenset(settings_of(point)) for points in sweep.values() for point in points if "=" in point or not point}
    return len(keys) > 1 or any(len(points) > 1 for points in sweep.values())
