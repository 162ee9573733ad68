"""Intervals and tests, as plain functions of arrays with one entry per run."""

import bisect
import math
from typing import NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05
POWER = 0.8
_MOST_SEEDS = 100_000


class Difference(NamedTuple):
    """An arm's mean minus the baseline's."""

    estimate: float
    low: float
    high: float
    p: float
    spread: float  # the standard error that one seed per arm would give


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean along the first axis, and its 95% Student-t interval. One run has no interval."""
    mean, n = values.mean(0), len(values)
    half = stats.t.ppf(1 - ALPHA / 2, n - 1) * values.std(0, ddof=1) / math.sqrt(n) if n > 1 else np.nan
    return mean, mean - half, mean + half


def paired_difference(arm: np.ndarray, baseline: np.ndarray) -> Difference:
    """The paired t test."""
    differences, n = arm - baseline, len(arm)
    if n < 2:
        return _untested(float(differences.mean()))
    spread = float(differences.std(ddof=1))
    return _t_test(float(differences.mean()), spread / math.sqrt(n), n - 1, spread, exact_p=2.0 ** (1 - n))


def welch_difference(arm: np.ndarray, baseline: np.ndarray) -> Difference:
    """Welch's t test."""
    estimate, sizes = float(arm.mean() - baseline.mean()), np.array([len(arm), len(baseline)])
    if sizes.min() < 2:
        return _untested(estimate)
    variances = np.array([arm.var(ddof=1), baseline.var(ddof=1)])
    parts = variances / sizes
    freedom = parts.sum() ** 2 / (parts**2 / (sizes - 1)).sum() if parts.any() else 1
    exact_p = 2 / math.comb(int(sizes.sum()), len(arm))
    return _t_test(estimate, math.sqrt(parts.sum()), freedom, math.sqrt(variances.sum()), exact_p)


def _untested(estimate: float) -> Difference:
    return Difference(estimate, math.nan, math.nan, math.nan, math.nan)


def _t_test(estimate: float, error: float, freedom: float, spread: float, exact_p: float) -> Difference:
    """Without any spread, t would be infinite even for two seeds; the permutation test's p is used instead."""
    if error <= 1e-12 * abs(estimate):
        return Difference(estimate, estimate, estimate, exact_p if estimate else 1.0, 0.0)
    half = stats.t.ppf(1 - ALPHA / 2, freedom) * error
    return Difference(
        estimate, estimate - half, estimate + half, 2 * stats.t.sf(abs(estimate) / error, freedom), spread
    )


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values. A NaN is no test: it stays NaN, and does not count."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def seeds_needed(difference: Difference, comparisons: int) -> int | None:
    """Seeds per arm for 80% power at 0.05 / `comparisons`, if the true effect is the observed one."""
    if not (difference.spread > 0 and difference.estimate):
        return None
    effect = abs(difference.estimate) / difference.spread

    def enough(n: int) -> bool:
        critical = stats.t.isf(ALPHA / comparisons / 2, n - 1)
        return not stats.nct.sf(critical, n - 1, effect * math.sqrt(n)) < POWER

    needed = bisect.bisect_left(range(_MOST_SEEDS + 1), True, lo=2, key=enough)
    return needed if needed <= _MOST_SEEDS else None
