"""What is wrong with an experiment. Each check looks at one family, and says what to do."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.data.results import STEPS, Family, Random, Results, Seed, Unfinished
from analysis.data.scores import Arms, Scored, by_seed, members, values
from analysis.stats import inference
from analysis.text import numbers

FEWEST_SEEDS = 5
_NO_CHANGE = 1e-6  # of the input's norm: rounding
_COLLAPSED_SHARE = 0.01  # of a uniform policy's entropy
_COLLAPSED_GAUSSIAN = math.log(0.01 * math.sqrt(2 * math.pi * math.e))  # the entropy of one action with std 0.01
_BUDGET_TOLERANCE = 0.9


class Fault(NamedTuple):
    arms: tuple[str, ...]
    what: str
    particulars: str
    remedy: str


class Finding(NamedTuple):
    kind: str
    family: Family
    fault: Fault


@dataclass(frozen=True)
class _Case:
    arms: Arms
    unfinished: Sequence[Unfinished]
    baseline: str
    random: Random | None
    unit: str

    def done(self) -> Iterator[tuple[str, list[Scored]]]:
        """The arms that have runs which reached the budget, with those runs."""
        for arm, runs in self.arms.items():
            if done := [each for each in runs if not each.diverged]:
                yield arm, done


def audit(results: Results, families: Mapping[Family, Arms], baseline: str) -> list[Finding]:
    unfinished: dict[Family, list[Unfinished]] = {}
    for run in results.unfinished:
        unfinished.setdefault(run.family, []).append(run)
    cases = {
        family: _Case(
            families.get(family, {}),
            unfinished.get(family, []),
            baseline,
            results.random.get(family.env),
            results.unit(family.env),
        )
        for family in {**families, **unfinished}
    }
    return [
        Finding(kind, family, fault)
        for kind, check in CHECKS.items()
        for family, case in cases.items()
        for fault in _merged(check(case))
    ]


def frame(findings: Sequence[Finding]) -> pd.DataFrame:
    """The rows of audit.csv."""
    rows = [
        (kind, family.env, family.algo, "; ".join(arms), family.point, f"{what}: {particulars}. {remedy}")
        for kind, family, (arms, what, particulars, remedy) in findings
    ]
    return pd.DataFrame(rows, columns=["kind", "env", "algo", "arms", "point", "detail"])


def remarks(families: Mapping[Family, Arms], baseline: str) -> list[str]:
    """What is no fault, but should be known."""
    lines = []
    for family, arms in families.items():
        for arm, runs in arms.items():
            normalizers, changes = _differences(runs, arms.get(baseline, runs))
            if changes and not normalizers:
                lines.append(f"Trained with other settings than the baseline: {family}; arm {arm}; {changes}")
            if seeds := [each.run.seed for each in runs if not each.run.manifest.get("resumed", {}).get("exact", True)]:
                where = f"{family}; arm {arm}; seed {numbers.seed_ranges(seeds)}"
                lines.append(f"Resumed without the environment's exact state, so not repeatable to the byte: {where}")
    return lines


def _identical_arms(case: _Case) -> Iterator[Fault]:
    remedy = "They are one computation. Remove all but one, or find out why the intended change has no effect."
    twins: dict[str, list[str]] = {}
    for arm, runs in case.arms.items():
        if "normalizers" in (settings := runs[0].run.settings):
            twins.setdefault(json.dumps(settings, sort_keys=True), []).append(arm)
    for group in twins.values():
        if len(group) > 1:
            yield Fault(tuple(group), "The same settings", "only the names differ", remedy)

    explained = {arm for group in twins.values() for arm in group[1:]}
    remaining = {arm: runs for arm, runs in case.done() if arm not in explained}
    while remaining:
        runs = remaining.pop(first := next(iter(remaining)))
        if copies := [arm for arm, others in remaining.items() if _same_curves(runs, others)]:
            yield Fault((first, *copies), "The same curves", "every episode is equal, seed for seed", remedy)
            remaining = {arm: others for arm, others in remaining.items() if arm not in copies}

    for arm, runs in case.done():
        # A curve with few levels, such as a success rate that jumps from 0 to 1, may recur by chance.
        rich = [each for each in runs if len(set(each.returns.tolist())) >= 5 and not math.isnan(each.final)]
        counts = Counter(each.digest.fingerprint for each in rich)
        if seeds := [each.run.seed for each in rich if counts[each.digest.fingerprint] > 1]:
            remedy = "Copies make intervals too narrow. Remove them, or check that the seed reaches the training code."
            yield Fault((arm,), "Seeds with the same curve", _seeds(seeds), remedy)


def _same_curves(first: Sequence[Scored], second: Sequence[Scored]) -> bool:
    theirs = {each.run.seed: each.digest.fingerprint for each in second}
    shared = [each for each in first if each.run.seed in theirs] or first
    # Runs that never leave one score, as on a task that nobody solves, agree without being copies.
    levels = {level for each in shared for level in each.returns.tolist() if not math.isnan(level)}
    return len(levels) > 2 and all(
        each.digest.fingerprint == theirs[each.run.seed]
        if each.run.seed in theirs
        else each.digest.fingerprint in theirs.values()
        for each in shared
    )


def _no_effect(case: _Case) -> Iterator[Fault]:
    for arm, runs in case.done():
        for name in runs[0].digest.facts:
            label, _, kind = name.rpartition(".")
            facts = np.array([each.digest.facts.get(name, math.nan) for each in runs])
            if kind == "change" and (facts <= _NO_CHANGE).all():
                remedy = "The arm does not test it here. Tighten its limit, or use an environment that reaches it."
                yield Fault((arm,), "A normalizer never changed anything", label, remedy)
            elif kind == "erased" and (facts > 0.5).mean() >= 0.5:
                remedy = "Centring a constant reward leaves nothing to learn from. Only scale it, as return-scale does."
                yield Fault((arm,), "A normalizer erased the reward", label, remedy)


def _confounded(case: _Case) -> Iterator[Fault]:
    for arm, runs in case.arms.items():
        normalizers, changes = _differences(runs, case.arms.get(case.baseline, runs))
        if normalizers and changes:
            remedy = "Either may cause the difference. Drop the settings, or add an arm that changes only them."
            yield Fault((arm,), "Changes training settings as well as normalizers", changes, remedy)


def _differences(runs: Sequence[Scored], baseline: Sequence[Scored]) -> tuple[bool, str]:
    """Whether an arm normalizes otherwise than the baseline, and which other settings it changes."""
    sides = [each[0].run.settings for each in (runs, baseline)]
    ours, theirs = ({**(side.get("atari") or {}), **side.get("train", {})} for side in sides)
    layer_norms = {bool(side.pop("layer_norm", False)) for side in (ours, theirs)}
    changes = [f"{key} = {numbers.setting(ours[key])}" for key in ours if ours[key] != theirs.get(key, ours[key])]
    chains = [side.get("normalizers", {}) for side in sides]
    return len(layer_norms) > 1 or _differ(chains[0], chains[1], keys_matter=True), ", ".join(changes)


def _differ(ours: Any, theirs: Any, keys_matter: bool = False) -> bool:
    """A key that one side lacks, as an older run may, is no difference."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        shared = any(_differ(ours[key], theirs[key], key == "normalizers") for key in ours.keys() & theirs.keys())
        return shared or (keys_matter and ours.keys() != theirs.keys())
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) != len(theirs) or any(map(_differ, ours, theirs))
    return bool(ours != theirs)


def _not_above_random(case: _Case) -> Iterator[Fault]:
    """An arm passes if its whole interval is above the random policy, or if every one of its runs is."""
    if case.random is None:
        return
    bar = case.random.mean + 2 * case.random.error
    for arm, runs in case.done():
        if (scores := values(runs)).size and not (inference.mean_interval(scores)[1] > bar or scores.min() > bar):
            remedy = "Such a curve may show no learning at all. Train for longer, or tune the learning rate."
            particulars = f"the random policy scores {numbers.interval(case.random.mean)}"
            yield Fault((arm,), "Not shown to be above random play", particulars, remedy)


def _collapsed_policy(case: _Case) -> Iterator[Fault]:
    """A policy that is certain and good has merely converged."""
    finals = np.array([each.final for _, runs in case.done() for each in runs if not math.isnan(each.final)])
    if not finals.size:
        return
    floor = finals.min() if case.random is None else case.random.mean
    poor = max((floor + finals.max()) / 2, floor)
    for arm, runs in case.done():
        if seeds := [each.run.seed for each in runs if _is_certain(each) and not each.final > poor]:
            remedy = "It has stopped exploring. Lower the learning rate, or raise entropy_coef, in every arm."
            yield Fault((arm,), "The entropy fell to nothing at a poor return", _seeds(seeds), remedy)


def _is_certain(each: Scored) -> bool:
    first, last = (each.digest.facts.get(name, math.nan) for name in ("first_entropy", "last_entropy"))
    if (actions := each.run.manifest.get("actions")) is None:
        return 0 <= last < _COLLAPSED_SHARE * first  # a new policy is nearly uniform
    if actions["discrete"]:
        return last < _COLLAPSED_SHARE * math.log(actions["size"])
    return bool(last < _COLLAPSED_GAUSSIAN * actions["size"])


def _diverged(case: _Case) -> Iterator[Fault]:
    for arm, runs in case.arms.items():
        if seeds := [each.run.seed for each in runs if each.diverged]:
            remedy = "Report how many diverged. To avoid it, lower the learning rate or raise the normalizer's floor."
            yield Fault((arm,), "Diverged, and scored as the worst", _seeds(seeds), remedy)


def _incomplete(case: _Case) -> Iterator[Fault]:
    absent: dict[tuple[str, str], list[Seed]] = {}
    for run in case.unfinished:
        absent.setdefault((run.arm, run.status), []).append(run.seed)
    for (arm, status), seeds in absent.items():
        remedy = "Finish these runs before drawing conclusions, since those that stop are seldom a random sample."
        yield Fault((arm,), f"Left out, {status}", _seeds(seeds), remedy)
    evaluated = any(by_seed(runs, "evaluation") for runs in case.arms.values())
    for arm, runs in case.arms.items():
        if seeds := [each.run.seed for each in runs if math.isnan(each.final)]:
            yield Fault((arm,), "Left out, no episode ended", _seeds(seeds), "Raise the budget, or limit the episodes.")
        if evaluated and (seeds := [each.run.seed for each in runs if math.isnan(each.evaluation)]):
            remedy = "Use the final return, or train these runs again with the others' evaluation and budget."
            yield Fault((arm,), "Left out of the evaluation return", _seeds(seeds), remedy)
    if case.arms and case.baseline not in case.arms:
        remedy = "Train it, or choose another with --baseline."
        yield Fault((case.baseline,), "No comparisons", "the baseline has no finished run", remedy)


def _unequal_budget(case: _Case) -> Iterator[Fault]:
    taken = {arm: float(np.median([each.run.steps for each in runs])) for arm, runs in case.done()}
    budgets = {each.run.budget for each in members(case.arms)}
    if len(budgets) > 1 or (taken and min(taken.values()) < _BUDGET_TOLERANCE * max(taken.values())):
        lengths = numbers.span(budgets if len(budgets) > 1 else taken.values())
        particulars = f"{lengths} {case.unit}, all scored at {min(budgets):,}"
        yield Fault(tuple(case.arms), "Trained for unequal lengths", particulars, "Give every arm the same budget.")
    elif case.unit in ("episodes", "updates") and len(case.arms) > 1:
        remedy = f"An arm with longer episodes may have had more data. Log the {STEPS} as well."
        yield Fault(tuple(case.arms), "The budget is not in steps", f"the logs count {case.unit}", remedy)


def _mixed_versions(case: _Case) -> Iterator[Fault]:
    remedy = "A difference may come from the code. Train them all again with one version."
    seen: dict[str, dict[str, dict[str, None]]] = {}
    for each in members(case.arms):
        hashes = {name: digest[:8] for name, digest in each.run.settings.get("sources", {}).items()}
        for name, version in (each.run.manifest.get("versions", {}) | hashes).items():
            if version is not None:
                seen.setdefault(name, {}).setdefault(version, {})[each.run.arm] = None
    if mixed := {name: versions for name, versions in seen.items() if len(versions) > 1}:
        arms = {arm: None for versions in mixed.values() for users in versions.values() for arm in users}
        particulars = "; ".join(f"{name} {numbers.listing(sorted(versions))}" for name, versions in mixed.items())
        yield Fault(tuple(arms), "Trained with different versions", particulars, remedy)
    for arm, (first, *others) in case.arms.items():
        shared = {key: first.run.settings[key] for key in first.run.settings.keys() - {"steps", "sources"}}
        if seeds := [each.run.seed for each in others if _differ(shared, each.run.settings)]:
            what, remedy = f"Other settings than seed {first.run.seed}", "Give these runs an arm of their own."
            yield Fault((arm,), what, _seeds(seeds), remedy)


def _few_seeds(case: _Case) -> Iterator[Fault]:
    if few := {arm: n for arm, runs in case.arms.items() if 0 < (n := len(by_seed(runs))) < FEWEST_SEEDS}:
        remedy = f"Run at least {FEWEST_SEEDS}, or as many as the comparisons say are needed."
        particulars = f"n = {numbers.span(few.values())}"
        yield Fault(tuple(few), "Too few seeds to show anything but a huge effect", particulars, remedy)


def _merged(faults: Iterable[Fault]) -> list[Fault]:
    """Single arms with the same fault share a finding."""
    merged: dict[tuple[object, ...], Fault] = {}
    for fault in faults:
        key = fault if len(fault.arms) > 1 else fault[1:]
        merged[key] = fault._replace(arms=merged[key].arms + fault.arms) if key in merged else fault
    return list(merged.values())


def _seeds(seeds: Iterable[Seed]) -> str:
    return f"seed {numbers.seed_ranges(seeds)}"


CHECKS = {
    "identical-arms": _identical_arms,
    "no-effect": _no_effect,
    "confounded": _confounded,
    "not-above-random": _not_above_random,
    "collapsed-policy": _collapsed_policy,
    "diverged": _diverged,
    "incomplete": _incomplete,
    "unequal-budget": _unequal_budget,
    "mixed-versions": _mixed_versions,
    "few-seeds": _few_seeds,
}
