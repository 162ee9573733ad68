"""A sweep: how much each arm depends on the setting, and each arm at its own best value."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from analysis.data.results import TUNED, Family, seed_order
from analysis.data.scores import Arms, Scored, by_seed, values
from analysis.stats import inference

Points = dict[str, list[Scored]]  # one arm's runs, by sweep point
Sweep = dict[str, Points]  # by arm

_SENSITIVITY = [
    *("env", "algo", "arm", "points", "best_point", "worst_point"),
    *("sensitivity", "low", "high", "mean_over_points", "held_out_points"),
]


def sweeps(families: Mapping[Family, Arms]) -> dict[Family, Sweep]:
    """Each environment and algorithm that has several points, under its family at the point `tuned`."""
    found: dict[Family, Sweep] = {}
    for family, arms in families.items():
        for arm, runs in arms.items():
            if family.point and by_seed(runs):
                found.setdefault(family._replace(point=TUNED), {}).setdefault(arm, {})[family.point] = runs
    return {
        family: sweep
        for family, sweep in found.items()
        if family not in families and any(len(points) > 1 for points in sweep.values())
    }


def tuned(sweep: Sweep) -> Arms:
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
            samples = {at: values([each for each in runs if each.run.seed in choosing]) for at, runs in points.items()}
            if means := {at: scores.mean() for at, scores in samples.items() if scores.size}:
                held_out += [each for each in points[max(means, key=means.__getitem__)] if each.run.seed in scored]
        if held_out:
            arms[arm] = sorted(held_out, key=lambda each: seed_order(each.run.seed))
    return arms


def sensitivity(found: Mapping[Family, Sweep], families: Mapping[Family, Arms]) -> pd.DataFrame:
    """The rows of sensitivity.csv. An arm's sensitivity is its best point's mean final return minus its worst's."""
    rows = []
    for family, sweep in found.items():
        for arm, points in sweep.items():
            scores = {point: values(runs) for point, runs in points.items()}
            means = {point: float(each.mean()) for point, each in scores.items()}
            best, worst = max(means, key=means.__getitem__), min(means, key=means.__getitem__)
            chosen = dict.fromkeys(each.run.family.point for each in families.get(family, {}).get(arm, ()))
            estimate = means[best] - means[worst], *range_interval(list(scores.values()))
            key = family.env, family.algo, arm, len(points), best, worst
            rows.append((*key, *estimate, float(np.mean(list(means.values()))), "; ".join(chosen)))
    return pd.DataFrame(rows, columns=_SENSITIVITY)


def range_interval(samples: list[np.ndarray]) -> tuple[float, float]:
    """Bounds on the largest mean minus the smallest, from intervals that hold for all the means at once."""
    if len(samples) < 2 or min(map(len, samples)) < 2:
        return math.nan, math.nan
    bounds = [inference.mean_interval(each, alpha=inference.ALPHA / len(samples))[1:] for each in samples]
    pairs = list(itertools.permutations(bounds, 2))
    low = max(float(upper[0] - lower[1]) for upper, lower in pairs)
    return max(low, 0.0), max(float(upper[1] - lower[0]) for upper, lower in pairs)
