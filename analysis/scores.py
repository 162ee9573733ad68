"""From each run's episodes and updates to its scores and curves. The run is the unit of every statistic."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.results import Family, Results, Run

BINS = 50
METRICS = ("final", "auc")
LOSSES = ("loss", "policy_loss", "value_loss")


@dataclass(frozen=True)
class Scored:
    """A run's scores, which are NaN if no episode ended."""

    run: Run
    final: float  # the mean return in the budget's last tenth
    returns: np.ndarray  # the mean return in each of `BINS` equal parts of the budget

    @property
    def auc(self) -> float:
        return float(self.returns.mean())


Arms = dict[str, list[Scored]]


def score_all(results: Results) -> dict[Family, Arms]:
    members: dict[Family, list[Run]] = {}
    for run in results.runs:
        members.setdefault(run.family, []).append(run)
    families: dict[Family, Arms] = {family: {} for family in members}
    for family, runs in members.items():
        if len(budgets := {run.budget for run in runs}) > 1:
            raise InputError(f"{family} mixes runs of {min(budgets):,} and {max(budgets):,} steps; keep them apart")
        for each in _charge_divergence([_score(run) for run in runs], results.random.get(family.env, np.nan)):
            families[family].setdefault(each.run.arm, []).append(each)
    return families


def _score(run: Run) -> Scored:
    episodes = run.episodes()
    steps, returns = episodes["step"].to_numpy(), episodes["return"].to_numpy()
    usable = np.isfinite(returns)
    if run.diverged_at is None and not usable.all():
        raise InputError(f"{run.family}, arm {run.arm}, seed {run.seed}: episodes.csv lacks a return")
    steps, returns = steps[usable], returns[usable]

    late = returns[steps * 10 > run.budget * 9]
    final = late.mean() if late.size else returns[-1] if returns.size else np.nan
    # A part in which no episode ended takes the latest value, or else the first.
    return Scored(run, float(final), pd.Series(_binned(steps, returns, run.budget)).ffill().bfill().to_numpy())


def _charge_divergence(family: list[Scored], random: float) -> Iterator[Scored]:
    """From the step at which it diverged, a run counts as the worst of the random policy and the done runs.

    Leaving it out would flatter its arm, and so would the random policy alone where training does harm.
    """
    done = [each for each in family if each.run.diverged_at is None]
    worst_final = np.fmin.reduce([random, *(each.final for each in done)])
    worst_curve = np.fmin.reduce([np.full(BINS, random), *(each.returns for each in done)])
    for each in family:
        if each.run.diverged_at is None or np.isnan(worst_final):
            yield each
        else:
            lost = (np.arange(BINS) >= _bin_of(each.run.diverged_at, each.run.budget)) | np.isnan(each.returns)
            yield Scored(each.run, float(worst_final), np.where(lost, worst_curve, each.returns))


def loss_curves(run: Run) -> np.ndarray:
    """`[LOSSES, BINS]`, NaN after the run diverged."""
    updates = run.updates().reindex(columns=["step", *LOSSES])
    steps = updates["step"].to_numpy()
    # A row is the mean since the row before, so it also stands for any empty part before it.
    curves = pd.DataFrame({name: _binned(steps, updates[name].to_numpy(float), run.budget) for name in LOSSES})
    return np.asarray(curves.bfill().T)


def bin_ends(budget: int) -> np.ndarray:
    return np.arange(1, BINS + 1) * budget / BINS


def _bin_of(steps: np.ndarray | int, budget: int) -> np.ndarray:
    # The last step of all the environments together may pass the budget by a few.
    return np.asarray(np.clip((steps * BINS - 1) // budget, 0, BINS - 1))


def _binned(steps: np.ndarray, values: np.ndarray, budget: int) -> np.ndarray:
    bins = _bin_of(steps, budget)
    counts = np.bincount(bins, minlength=BINS)
    return np.asarray(np.bincount(bins, values, BINS) / np.where(counts, counts, np.nan))
