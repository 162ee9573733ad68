"""A factorial design's main effects and two-way interactions."""

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from analysis.data.results import Family, seed_order
from analysis.data.scores import Arms, by_seed, metrics_of
from analysis.stats import comparisons, inference

Design = Mapping[str, Sequence[str]]  # by arm: the factors that are on

_COLUMNS = [
    *("env", "algo", "point", "metric", "factor", "second_factor", "n", "effect", "low", "high"),
    *("p", "p_adjusted", "verdict", "seeds_needed"),
]


def names(design: Design) -> list[str]:
    return list(dict.fromkeys(factor for on in design.values() for factor in on))


def cells(design: Design, arms: Arms, metric: str = "final") -> np.ndarray:
    """Scores `[2] * factors + [seeds]`, off before on, of the seeds that every combination has."""
    scores = {frozenset(on): by_seed(arms.get(arm, ()), metric) for arm, on in design.items()}
    factors = names(design)
    switches = itertools.product((False, True), repeat=len(factors))
    ordered = [scores.get(frozenset(itertools.compress(factors, on)), {}) for on in switches]
    seeds = sorted(set.intersection(*map(set, ordered)), key=seed_order)
    return np.array([[cell[seed] for seed in seeds] for cell in ordered]).reshape(*[2] * len(factors), len(seeds))


def margin(scores: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """`[2] * len(axes) + [seeds]`: the mean over the other factors."""
    return np.asarray(scores.mean(tuple(axis for axis in range(scores.ndim - 1) if axis not in axes)))


def effects(design: Design, families: Mapping[Family, Arms], lower: Collection[str] = ()) -> pd.DataFrame:
    """The rows of factorial.csv. Each seed gives one value of each effect, and those get a paired t test.

    A main effect is on minus off. An interaction is one factor's effect with the other on, minus that with it off.
    `lower` has the metrics in which less is better.
    """
    factors, rows = names(design), []
    terms = [axes for size in (1, 2) for axes in itertools.combinations(range(len(factors)), size)]
    for family, arms in families.items() if factors else ():
        for metric in metrics_of(arms):
            if not (scores := cells(design, arms, metric)).size:
                continue
            contrasts = [margin(scores, axes) for axes in terms]
            contrasts = [each if each.ndim == 2 else each[1] - each[0] for each in contrasts]
            tests = [inference.paired_difference(on, off, comparisons.widening(arms)) for off, on in contrasts]
            for axes, test, outcome in zip(terms, tests, comparisons.verdicts(tests, metric in lower), strict=True):
                first, second, *_ = *(factors[axis] for axis in axes), ""
                rows.append((*family, metric, first, second, scores.shape[-1], *test[:4], *outcome))
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"seeds_needed": "Int64"})
