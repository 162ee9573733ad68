"""Each run's scores, with the rule for those that diverged. The run is the unit of every statistic."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from analysis.data.digest import BINS, Digest, bin_of
from analysis.data.results import Family, Results, Run, Seed, seed_order

METRICS = {"final": "final return", "auc": "mean over training", "evaluation": "evaluation return"}


@dataclass(frozen=True)
class Scored:
    """A run's scores as the statistics take them. They are its digest's, unless it diverged."""

    run: Run
    budget: int  # its family's
    digest: Digest
    final: float
    evaluation: float
    returns: np.ndarray

    @property
    def auc(self) -> float:
        return float(self.returns.mean())

    @property
    def diverged(self) -> bool:
        """A run that outlived the smallest budget in its family has done all that the others did."""
        return self.run.diverged and not self.budget < min(self.run.steps, self.run.budget)


Arms = dict[str, list[Scored]]


def score_all(results: Results) -> dict[Family, Arms]:
    """Every run of a family is scored at the smallest budget in it."""
    runs_of: dict[Family, list[Run]] = {}
    for run in results.runs:
        runs_of.setdefault(run.family, []).append(run)
    place = {arm: index for index, arm in enumerate(results.arms)}
    families: dict[Family, Arms] = {}
    for family, runs in runs_of.items():
        budget, arms = min(run.budget for run in runs), families.setdefault(family, {})
        for run in sorted(runs, key=lambda run: (place[run.arm], seed_order(run.seed))):
            digest = run.digest(budget)
            scored = Scored(run, budget, digest, digest.final, digest.evaluation, digest.returns)
            arms.setdefault(run.arm, []).append(scored)
        _charge_divergence(arms, results.random[family.env].mean if family.env in results.random else math.nan)
    return families


def _charge_divergence(arms: Arms, random: float) -> None:
    """From the step at which it diverged, a run counts as the worst of the random policy and the done runs.

    Leaving it out would flatter its arm, and so would the random policy alone where training does harm.
    """
    done = [each for each in members(arms) if not each.diverged]
    worst_final = float(np.fmin.reduce([random, *(each.final for each in done)]))
    worst_evaluation = float(np.fmin.reduce([random, *(each.evaluation for each in done)]))
    worst_curve = np.fmin.reduce([np.full(BINS, random), *(each.returns for each in done)])
    for runs in arms.values() if not math.isnan(worst_final) else ():
        # An arm that was not evaluated must not get an evaluation score from its diverged runs alone.
        peers = [each for each in runs if not each.diverged] or done
        evaluation = worst_evaluation if by_seed(peers, "evaluation") else math.nan
        for index, each in enumerate(runs):
            if each.diverged:
                lost = (np.arange(BINS) >= bin_of(each.run.steps, each.budget)) | np.isnan(each.returns)
                returns = np.where(lost, worst_curve, each.returns)
                runs[index] = replace(each, final=worst_final, evaluation=evaluation, returns=returns)


def members(arms: Arms) -> Iterator[Scored]:
    return (each for runs in arms.values() for each in runs)


def by_seed(runs: Sequence[Scored], metric: str = "final") -> dict[Seed, float]:
    """The scores of the runs that have one."""
    return {each.run.seed: score for each in runs if not math.isnan(score := getattr(each, metric))}


def values(runs: Sequence[Scored], metric: str = "final") -> np.ndarray:
    return np.array(list(by_seed(runs, metric).values()))


def metrics_of(arms: Arms) -> list[str]:
    evaluated = any(by_seed(runs, "evaluation") for runs in arms.values())
    return [metric for metric in METRICS if evaluated or metric != "evaluation"]


def per_run(families: Mapping[Family, Arms]) -> pd.DataFrame:
    """The rows of scores.csv."""
    rows = [
        (
            *(family.env, family.algo, each.run.arm, family.point, each.run.seed),
            *("diverged" if each.diverged else "done", each.budget, each.final, each.auc, each.evaluation),
        )
        for family, arms in families.items()
        for each in members(arms)
    ]
    return pd.DataFrame(rows, columns=["env", "algo", "arm", "point", "seed", "status", "budget", *METRICS])
