"""Statistics across environments (Agarwal et al. 2021), with intervals that hold at three runs each.

`scores` is a list with an array `[runs]` for each environment. Every environment weighs the same, whatever its runs.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from analysis.stats.inference import ALPHA

Scores = Sequence[np.ndarray]

_RESAMPLES = 1000
_Z = -float(special.ndtri(ALPHA / 2))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def iqm(scores: Scores, widening: float = 1) -> Estimate:
    """The interquartile mean: the mean of all n scores without the floor(n / 4) lowest and highest."""
    pooled, weights = np.concatenate(scores), _weights(scores)
    value = float(_trimmed_mean(pooled, weights, len(pooled) // 4 / len(pooled)))
    quartiles = np.quantile(pooled, [0.25, 0.75])
    # The resamples lose exactly a quarter, as the population does, so the interval also spans the rounding.
    half = _half_width(scores, value, lambda drawn: _trimmed_mean(drawn, weights, 0.25), tuple(quartiles), widening)
    return Estimate(value, value - half, value + half)


def optimality_gap(scores: Scores, widening: float = 1) -> Estimate:
    """1 - mean(min(x, 1)): how far the scores fall short of 1."""
    weights = _weights(scores)

    def gap(pooled: np.ndarray) -> np.ndarray:
        return np.asarray((np.maximum(1 - pooled, 0) * weights).sum(-1))

    value = float(gap(np.concatenate(scores)))
    half = _half_width(scores, value, gap, (-math.inf, 1), widening)
    return Estimate(value, float(np.maximum(value - half, 0)), value + half)


def probability_of_improvement(arm: Scores, baseline: Scores, widening: float = 1) -> Estimate:
    """In each environment the share of pairs of runs that the arm wins, a tie counting half; then the mean."""
    pairs = list(zip(arm, baseline, strict=True))
    share = np.mean([(np.sign(ours[:, None] - theirs).mean() + 1) / 2 for ours, theirs in pairs])
    # Such a share varies no more than that of min(n, m) coin tosses.
    return _wilson(float(share), [min(map(len, pair)) for pair in pairs], widening)


def profile(scores: Scores, thresholds: np.ndarray, widening: float = 1) -> list[Estimate]:
    """The share of scores strictly above each threshold."""
    shares = np.mean([(each[:, None] > thresholds).mean(0) for each in scores], 0)
    return [_wilson(share, [len(each) for each in scores], widening) for share in shares.tolist()]


def _weights(scores: Scores) -> np.ndarray:
    return np.concatenate([np.full(len(each), 1 / len(each) / len(scores)) for each in scores])


def _trimmed_mean(pooled: np.ndarray, weights: np.ndarray, trim: float) -> np.ndarray:
    """Along the last axis, without the share `trim` of the weight at each end."""
    order = np.argsort(pooled, axis=-1)
    kept = np.diff(np.cumsum(weights[order], -1).clip(trim, 1 - trim), prepend=trim)
    return np.asarray((np.take_along_axis(pooled, order, -1) * kept).sum(-1) / (1 - 2 * trim))


def _half_width(
    scores: Scores,
    value: float,
    statistic: Callable[[np.ndarray], np.ndarray],
    bounds: tuple[float, float],
    widening: float,
) -> float:
    """The distance from `value` to the farther of the 2.5th and 97.5th percentiles of the statistic's resamples.

    Runs are drawn with replacement within each environment, and blurred so that they can pass the extremes seen. A
    few draws vary too little, so each resample is then moved and stretched by as much as Student's t leaves the true
    mean and spread in doubt. The generator is seeded here: the same scores give the same interval, and the points of
    a curve are resampled together.
    """
    if min(map(len, scores)) < 2:
        return math.nan
    # Errors in the spreads average out over the environments that matter: those that vary within `bounds`.
    variances = np.array([each.clip(*bounds).var(ddof=1) / len(each) for each in scores])
    sharing = 1 / np.linalg.norm(variances / variances.sum()) if variances.any() else 1
    random, resamples = np.random.default_rng(0), []
    for each in scores:
        n = len(each)
        error = each.std(ddof=1) / math.sqrt(n)
        drawn = each[random.integers(n, size=(_RESAMPLES, n))] + error * random.standard_normal((_RESAMPLES, n))
        freedom = int((n - 1) * max(sharing - 0.5, 1))
        # Evenly spaced quantiles in random order leave less noise in the tails than random draws would.
        t = random.permutation(_t_quantiles(freedom))[:, None]
        stretch = np.sqrt((freedom + t**2) / random.chisquare(freedom + 1, t.shape))  # the true spread, given t
        resamples.append(each.mean() + widening * error * t + stretch * (drawn - drawn.mean(1, keepdims=True)))
    percentiles = np.quantile(statistic(np.concatenate(resamples, 1)), [ALPHA / 2, 1 - ALPHA / 2])
    return float(np.abs(percentiles - value).max())


@functools.cache
def _t_quantiles(freedom: int) -> np.ndarray:
    return np.asarray(special.stdtrit(freedom, (np.arange(_RESAMPLES) + 0.5) / _RESAMPLES))


def _wilson(share: float, runs: Sequence[int], widening: float) -> Estimate:
    """Wilson's interval with a continuity correction. Unlike a bootstrap, it has a width at shares of 0 and 1."""
    n = len(runs) ** 2 / sum(1 / each for each in runs) / widening**2

    def bound(share: float, sign: int) -> float:
        moved = share + sign / (2 * n)
        if not 0 < moved < 1:
            return float(moved >= 1)
        reach = _Z * math.sqrt(moved * (1 - moved) / n + (_Z / (2 * n)) ** 2)
        return (moved + _Z**2 / (2 * n) + sign * reach) / (1 + _Z**2 / n)

    return Estimate(share, bound(share, -1), bound(share, 1))
