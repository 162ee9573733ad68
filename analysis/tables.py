"""The frames behind summary.csv and comparisons.csv."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from analysis import statistics
from analysis.results import Family, Results
from analysis.scores import METRICS, Arms, Scored

_KEY = ["env", "algo", "arm", "point"]
_SUMMARY = [*_KEY, "metric", "n", "mean", "low", "high", "diverged", "unfinished", "random"]
_COMPARISONS = [
    *(*_KEY, "baseline", "metric", "difference", "low", "high"),
    *("p", "p_adjusted", "verdict", "seeds_needed", "test"),
]


def summary(results: Results, families: Mapping[Family, Arms]) -> pd.DataFrame:
    unfinished = Counter((run.family, run.arm) for run in results.unfinished)
    rows = []
    for family, arms in families.items():
        for arm, runs in arms.items():
            diverged = sum(each.run.diverged_at is not None for each in runs)
            counts = diverged, unfinished[family, arm], results.random.get(family.env, math.nan)
            for metric in METRICS:
                values = np.array(list(_by_seed(runs, metric).values()))
                interval = map(float, statistics.mean_interval(values)) if values.size else [math.nan] * 3
                rows.append((family.env, family.algo, arm, family.point, metric, len(values), *interval, *counts))
    return pd.DataFrame(rows, columns=_SUMMARY)


def comparisons(families: Mapping[Family, Arms], baseline: str) -> pd.DataFrame:
    """Each arm against the baseline. Holm's correction runs over the arms of one family and metric."""
    rows = []
    for family, arms in families.items():
        for metric in METRICS:
            scores = {arm: _by_seed(runs, metric) for arm, runs in arms.items()}
            reference = scores.pop(baseline, {})
            tests = {arm: _test(own, reference) for arm, own in scores.items() if own and reference}
            adjusted = statistics.holm(np.array([difference.p for _, difference in tests.values()]))
            for (arm, (test, difference)), p in zip(tests.items(), adjusted, strict=True):
                decided = p < statistics.ALPHA
                verdict = ("better" if difference.estimate > 0 else "worse") if decided else "undecided"
                needed = None if decided else statistics.seeds_needed(difference, len(tests))
                key = family.env, family.algo, arm, family.point, baseline, metric
                rows.append((*key, *difference[:4], p, verdict, needed, test))
    return pd.DataFrame(rows, columns=_COMPARISONS).astype({"seeds_needed": "Int64"})


def _by_seed(runs: Sequence[Scored], metric: str) -> dict[int, float]:
    scores = {each.run.seed: getattr(each, metric) for each in runs}
    return {seed: scores[seed] for seed in sorted(scores) if not math.isnan(scores[seed])}


def _test(arm: dict[int, float], baseline: dict[int, float]) -> tuple[str, statistics.Difference]:
    """A seed gives every arm the same weights and random streams, so equal seed sets are paired."""
    samples = np.array(list(arm.values())), np.array(list(baseline.values()))
    if arm.keys() == baseline.keys():
        return "paired", statistics.paired_difference(*samples)
    return "welch", statistics.welch_difference(*samples)
