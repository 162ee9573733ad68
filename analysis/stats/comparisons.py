"""The frames behind summary.csv and comparisons.csv."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from analysis.data.results import TUNED, Family, Results, Seed
from analysis.data.scores import Arms, by_seed, members, metrics_of, values
from analysis.stats import inference
from analysis.stats.inference import Difference

_KEY = ["env", "algo", "arm", "point"]
_SUMMARY = [*_KEY, "metric", "n", "mean", "low", "high", "diverged", "unfinished", "random"]
_COMPARISONS = [
    *(*_KEY, "baseline", "metric", "difference", "low", "high"),
    *("p", "p_adjusted", "verdict", "seeds_needed", "test", "n", "n_baseline"),
]


def summary(results: Results, families: Mapping[Family, Arms]) -> pd.DataFrame:
    unfinished = Counter((run.family, run.arm) for run in results.unfinished)
    # An arm's best value is chosen from all its points, so any of their runs may be missed.
    unfinished.update((run.family._replace(point=TUNED), run.arm) for run in results.unfinished)
    rows = []
    for family, arms in families.items():
        random, metrics = results.random.get(family.env, [math.nan])[0], metrics_of(arms)
        for arm, runs in arms.items():
            counts = sum(each.diverged for each in runs), unfinished[family, arm], random
            for metric in metrics:
                scores = values(runs, metric)
                interval = inference.mean_interval(scores, widening(family.point)) if scores.size else [math.nan] * 3
                rows.append(
                    (family.env, family.algo, arm, family.point, metric, len(scores), *map(float, interval), *counts)
                )
    return pd.DataFrame(rows, columns=_SUMMARY)


def comparisons(families: Mapping[Family, Arms], baseline: str) -> pd.DataFrame:
    """Each arm against the baseline. Holm's correction runs over the arms of one family and metric."""
    rows = []
    for family, arms in families.items():
        ours = all(each.run.manifest for each in members(arms))
        for metric in metrics_of(arms):
            scores = {arm: by_seed(runs, metric) for arm, runs in arms.items()}
            reference = scores.pop(baseline, {})
            tests = {
                arm: _test(own, reference, ours, widening(family.point))
                for arm, own in scores.items()
                if own and reference
            }
            outcomes = decide([difference for _, difference in tests.values()])
            for (arm, (test, difference)), outcome in zip(tests.items(), outcomes, strict=True):
                key = family.env, family.algo, arm, family.point, baseline, metric
                rows.append((*key, *difference[:4], *outcome, test, len(scores[arm]), len(reference)))
    return pd.DataFrame(rows, columns=_COMPARISONS).astype({"seeds_needed": "Int64"})


def decide(differences: Sequence[Difference]) -> Iterator[tuple[float, str, int | None]]:
    """For each test of a family: its adjusted p, its verdict, and the seeds needed if it is undecided."""
    adjusted = inference.holm(np.array([difference.p for difference in differences]))
    for difference, p in zip(differences, adjusted.tolist(), strict=True):
        if p < inference.ALPHA:
            yield p, "better" if difference.estimate > 0 else "worse", None
        else:
            yield p, "undecided", inference.seeds_needed(difference, len(differences))


def widening(point: str) -> float:
    """The factor on standard errors at a sweep point."""
    return inference.HELD_OUT_WIDENING if point == TUNED else 1


def _test(arm: dict[Seed, float], baseline: dict[Seed, float], ours: bool, factor: float) -> tuple[str, Difference]:
    """In our runs a seed gives every arm the same weights and random streams, so equal seed sets are paired."""
    samples = np.array(list(arm.values())), np.array(list(baseline.values()))
    if ours and list(arm) == list(baseline):
        return "paired", inference.paired_difference(*samples, factor)
    return "welch", inference.welch_difference(*samples, factor)
