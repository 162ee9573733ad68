"""From one run's rows to the few numbers that a report needs, which are also what a packed copy keeps."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

BINS = 50
LOSSES = ("loss", "policy_loss", "value_loss")
_DIAGNOSTICS = (*LOSSES, "entropy", "grad_norm")
# A reward is erased if it shrinks by this factor to below this size. Rescaling a large reward does only the first.
_ERASED_SCALE, _ERASED_RMS = 100, 1e-3

Columns = Mapping[str, np.ndarray]  # a table, sorted by its `step`


@dataclass(frozen=True)
class Digest:
    """Scores are NaN where a run has no episode to take them from."""

    final: float  # the mean return in the budget's last tenth
    evaluation: float  # the mean return of the last evaluation
    returns: np.ndarray  # the mean return in each of `BINS` equal parts of the budget
    curves: Mapping[str, np.ndarray]  # the same for the losses and other diagnostics
    facts: Mapping[str, float]  # what the audit needs to know of the updates
    fingerprint: str  # equal for runs with the same episodes
    metrics: Mapping[str, float] = field(default_factory=dict)  # by name; NaN for one that the run did not record
    metric_curves: Mapping[str, np.ndarray] = field(default_factory=dict)  # like `returns`, for each info metric
    unreached: frozenset[str] = frozenset()  # the steps_to metrics that count as the budget


def digest(episodes: Columns, updates: Columns, evaluations: Columns, budget: int) -> Digest:
    usable = np.isfinite(episodes["return"])
    steps, returns = episodes["step"][usable], episodes["return"][usable]
    late = returns[steps * 10 > budget * 9]
    final = late.mean() if late.size else returns[-1] if returns.size else np.nan
    # A part in which no episode ended takes the latest value, or else the first.
    curve = _fill_backward(_fill_forward(_binned(steps, returns, budget)))
    fingerprint = hashlib.sha256(steps.astype("<i8").tobytes() + returns.astype("<f8").tobytes()).hexdigest()[:16]

    # A row of updates is the mean since the row before, so it also stands for any empty part before it.
    curves = {
        name: _fill_backward(_binned(updates["step"], values, budget))
        for name, values in updates.items()
        if name in _DIAGNOSTICS or name.endswith((".scale", ".clipped"))
    }
    evaluation = np.nan
    if evaluations and (at := evaluations["step"]).size:
        evaluation = evaluations["return"][at == at[-1]].mean()
        if at[0] < at[-1]:
            curves["evaluation"] = _binned(at, evaluations["return"], budget)
    return Digest(float(final), float(evaluation), curve, curves, _facts(updates), fingerprint)


def up_to(table: Columns, budget: int) -> Columns:
    return {name: values[table["step"] <= budget] for name, values in table.items()}


def bin_ends(budget: int) -> np.ndarray:
    return np.arange(1, BINS + 1) * budget / BINS


def bin_of(steps: np.ndarray | int, budget: int) -> np.ndarray:
    # The last step of all the environments together may pass the budget by a few.
    return np.asarray(np.minimum(np.maximum((steps * BINS - 1) // budget, 0), BINS - 1))


def _facts(updates: Columns) -> dict[str, float]:
    """`first_entropy`, `last_entropy`, and for each normalizer its largest `.change` and how often it `.erased`."""
    rows, facts = len(updates.get("step", ())), {}
    if rows and "entropy" in updates:
        entropy = updates["entropy"]
        facts = {"first_entropy": float(entropy[0]), "last_entropy": float(entropy[rows * 9 // 10 :].mean())}
    for name in updates if rows else ():
        label, _, kind = name.rpartition(".")
        if kind == "change":
            facts[name] = float(np.fmax.reduce(updates[name], initial=0))
        elif kind == "scale" and label.startswith("reward."):
            scale = updates[name]
            # Older results have no `.rms`, so only an output of next to nothing counts there.
            small = updates[f"{label}.rms"] < _ERASED_RMS if f"{label}.rms" in updates else scale > 1e8
            late = ((scale > _ERASED_SCALE) & small)[rows // 2 :][~np.isnan(scale[rows // 2 :])]
            facts[f"{label}.erased"] = float(late.mean()) if late.size else 0.0
    return facts


def _binned(steps: np.ndarray, values: np.ndarray, budget: int) -> np.ndarray:
    known = np.isfinite(values)
    bins = bin_of(steps[known], budget)
    counts = np.bincount(bins, minlength=BINS)
    return np.asarray(np.bincount(bins, values[known], BINS) / np.where(counts, counts, np.nan))


def _fill_forward(curve: np.ndarray) -> np.ndarray:
    return np.asarray(curve[np.maximum.accumulate(np.where(np.isnan(curve), 0, np.arange(len(curve))))])


def _fill_backward(curve: np.ndarray) -> np.ndarray:
    return _fill_forward(curve[::-1])[::-1]
