"""From each run's episodes and updates to its scores and curves. The run is the unit of every statistic."""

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
    """Curves have one value for each of `BINS` equal parts of the budget."""

    run: Run
    metrics: dict[str, float]  # NaN if no episode ended
    returns: np.ndarray


Arms = dict[str, list[Scored]]


def score_all(results: Results) -> dict[Family, Arms]:
    families: dict[Family, Arms] = {}
    for run in results.runs:
        scored = score(run, results.random.get(run.family.env))
        families.setdefault(run.family, {}).setdefault(run.arm, []).append(scored)
    for family, arms in families.items():
        if len(budgets := {each.run.budget for runs in arms.values() for each in runs}) > 1:
            raise InputError(f"{family} mixes runs of {min(budgets):,} and {max(budgets):,} steps; keep them apart")
    return families


def score(run: Run, random: float | None) -> Scored:
    """`final` is the mean return in the budget's last tenth, and `auc` the mean of the curve.

    From the step at which a run diverged, it counts as the random policy: leaving it out would flatter its arm.
    """
    episodes = run.episodes()
    steps, returns = episodes["step"].to_numpy(), episodes["return"].to_numpy()
    usable = np.isfinite(returns)
    if run.diverged_at is None and not usable.all():
        raise InputError(f"{run.family}, arm {run.arm}, seed {run.seed}: episodes.csv lacks a return")
    steps, returns = steps[usable], returns[usable]

    curve = _binned(steps, returns, run.budget)
    late = returns[steps * 10 > run.budget * 9]
    final = late.mean() if late.size else returns[-1] if returns.size else np.nan
    if run.diverged_at is not None and random is not None:
        final = curve[_bin_of(run.diverged_at, run.budget) :] = random
    # A part in which no episode ended takes the latest value, or else the first.
    curve = pd.Series(curve).ffill().bfill().to_numpy()
    return Scored(run, {"final": float(final), "auc": float(curve.mean())}, curve)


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
