"""From other tools' logs, each one run's returns, to results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from analysis.data.digest import Columns, Digest, digest, up_to
from analysis.data.results import STEPS, Family, Results, Run, Seed, Unfinished, seed_order
from analysis.errors import InputError
from analysis.readers.foreign.cells import folded

_BASELINES = ("none", "baseline", "vanilla", "control", "default")
FINISHED_SHARE = 0.9  # of the arm's median last step


@dataclass(frozen=True)
class Log:
    path: Path
    names: Mapping[str, str]  # those of env, algo, arm, point and seed that are known
    rows: Columns  # step, return and length; a return that is not finite is infinite
    unit: str = STEPS
    diverged: bool = False
    updates: Columns = field(default_factory=dict)


@dataclass(frozen=True)
class Reading:
    """How to read logs, and the choices made so far."""

    columns: Mapping[str, str]  # by role
    decimal: str | None
    pool_repeats: bool
    notes: list[str]


def rows_of(steps: np.ndarray, returns: np.ndarray, lengths: np.ndarray | None = None) -> Columns:
    """In an order that does not depend on the file's."""
    order = np.lexsort((returns, steps))
    lengths = np.full(len(steps), np.nan) if lengths is None else lengths
    return {"step": steps[order], "return": returns[order], "length": lengths[order]}


def to_results(name: str, logs: Sequence[Log], notes: list[str]) -> Results:
    """A run that stops before 90% of its arm's median last step is unfinished.

    An environment's budget is the smallest last step among the others, so that all are compared at the same step.
    """
    groups: dict[tuple[Family, str], dict[Seed, Log]] = {}
    units: dict[str, Log] = {}
    for log in _one_spelling(logs, notes):
        family, arm, seed = _identity(log.names)
        if (other := groups.setdefault((family, arm), {}).setdefault(seed, log)) is not log:
            raise InputError(
                f"{other.path} and {log.path} both hold {family}, arm {arm}, seed {seed}; remove one, or tell them "
                "apart with --pattern, as in '{env}/{arm}/{seed}.csv'"
            )
        if (other := units.setdefault(family.env, log)).unit != log.unit:
            raise InputError(f"{other.path} counts {other.unit} and {log.path} {log.unit}; they cannot be compared")

    runs, unfinished, ends = [], [], dict[str, list[tuple[bool, int]]]()
    for (family, arm), by_seed in sorted(groups.items()):
        stops = {seed: _stop(by_seed[seed], notes) for seed in sorted(by_seed, key=seed_order)}
        usual = median([last for diverged, last in stops.values() if not diverged] or [0])
        for seed, (diverged, last) in stops.items():
            if not diverged and last < FINISHED_SHARE * usual:
                unfinished.append(Unfinished(family, arm, seed, f"stopped at {last:,} of {usual:,.0f}"))
                continue
            log = by_seed[seed]
            runs.append(Run(family, arm, seed, 0, last, diverged, {}, partial(dict, log.rows), partial(_digest, log)))
            ends.setdefault(family.env, []).append((diverged, -last if diverged else last))
    # If every run diverged, the budget is how far the longest got.
    budgets = {env: max(abs(min(stops)[1]), 1) for env, stops in ends.items()}

    arms = sorted({arm for _, arm in groups}, key=lambda arm: (arm.casefold(), arm))
    baseline = next((arm for usual in _BASELINES for arm in arms if arm.casefold() == usual), arms[0])
    return Results(
        name=name,
        baseline=baseline,
        arms=list(dict.fromkeys([baseline, *arms])),
        runs=[replace(run, budget=budgets[run.family.env]) for run in runs],
        unfinished=unfinished,
        units={env: log.unit for env, log in sorted(units.items()) if log.unit != STEPS},
        notes=notes,
    )


def _identity(names: Mapping[str, str]) -> tuple[Family, str, Seed]:
    """Without arms, it is the algorithms that are compared."""
    algo, arm = (names.get("algo", "").lower(), names["arm"]) if "arm" in names else ("", names["algo"])
    seed = names.get("seed", "0")
    digits = seed.removesuffix(".0").removesuffix(",0")
    family = Family(names.get("env", "unnamed"), algo, names.get("point", ""))
    return family, arm, int(digits) if digits.isdecimal() else seed


def _one_spelling(logs: Sequence[Log], notes: list[str]) -> list[Log]:
    """Names that differ only in case are one name, in its commonest spelling."""
    counts = Counter(item for log in logs for item in log.names.items())
    spelling: dict[tuple[str, str], str] = {}
    for role, name in sorted(counts, key=lambda item: (-counts[item], item)):
        if (usual := spelling.setdefault((role, folded(name)), name)) != name:
            notes.append(f"The {role} {name!r} is read as {usual!r}")
    return [
        replace(log, names={role: spelling[role, folded(name)] for role, name in log.names.items()}) for log in logs
    ]


def _stop(log: Log, notes: list[str]) -> tuple[bool, int]:
    """Whether the run diverged, which it did if its returns stop being finite; and its last step."""
    steps, finite = log.rows["step"], np.isfinite(log.rows["return"])
    if finite[-1] and not finite.all():
        notes.append(
            f"{log.path}: the return at {steps[~finite][0]:,} is not finite and is skipped, as the run goes on"
        )
    recovered = np.flatnonzero(finite)[-1] + 1 if finite.any() else 0
    return log.diverged or not finite[-1], int(steps[min(recovered, len(steps) - 1)])


def _digest(log: Log, budget: int) -> Digest:
    return digest(up_to(log.rows, budget), up_to(log.updates, budget), {}, budget)
