"""Whether the arms differ in what they are meant to, and in nothing else."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ablate_format.points import settings_of
from ablate_format.starts import UNSTATED
from analysis.auditing.cases import Case, Fault, Task, seeds_text, tunings
from analysis.data.results import STEPS
from analysis.data.scores import Scored, members
from analysis.text import numbers

_BUDGET_TOLERANCE = 0.9


def identical_arms(case: Case) -> Iterator[Fault]:
    """Two arms have the same settings, or the same episodes for every seed that they share; or two seeds of one arm
    have the same episodes. Curves that never leave one or two scores do not count."""
    remedy = "They are one computation. Remove all but one, or find out why the intended change has no effect."
    twins: dict[str, list[str]] = {}
    for arm, runs in case.arms.items():
        if "normalizers" in (settings := _settings(runs[0])):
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
    yield from _identical_seeds(case)


def _identical_seeds(case: Case) -> Iterator[Fault]:
    remedy = "Copies make intervals too narrow. Remove them, or check that the seed reaches the training code."
    for arm, runs in case.done():
        # A curve with few levels, such as a success rate that jumps from 0 to 1, may recur by chance.
        rich = [each for each in runs if len(set(each.returns.tolist())) >= 5 and not math.isnan(each.final)]
        counts = Counter(each.digest.fingerprint for each in rich)
        if seeds := [each.run.seed for each in rich if counts[each.digest.fingerprint] > 1]:
            yield Fault((arm,), "Seeds with the same curve", seeds_text(seeds), remedy)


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


def confounded(case: Case) -> Iterator[Fault]:
    """An arm differs from the baseline both in its normalizers, of which `layer_norm` is one, and in other training
    settings. An arm that changes settings alone gets a note."""
    remedy = "Either may cause the difference. Drop the settings, or add an arm that changes only them."
    for arm, runs in case.arms.items():
        normalizers, changes = differences(runs, case.baseline_runs or runs)
        if normalizers and changes:
            yield Fault((arm,), "Changes training settings as well as normalizers", changes, remedy)


def differences(runs: Sequence[Scored], baseline: Sequence[Scored]) -> tuple[bool, str]:
    """Whether an arm normalizes otherwise than the baseline, and which other settings it changes.

    A setting that only one of them sweeps is a matter of tuning.
    """
    sides = [_settings(each[0]) for each in (runs, baseline)]
    ours, theirs = ({**(side.get("atari") or {}), **side.get("train", {})} for side in sides)
    layer_norms = {bool(side.pop("layer_norm", False)) for side in (ours, theirs)}
    tuned = settings_of(runs[0].run.family.point).keys() ^ settings_of(baseline[0].run.family.point).keys()
    changed = [key for key in ours if key not in tuned and ours[key] != theirs.get(key, ours[key])]
    chains = [side.get("normalizers", {}) for side in sides]
    normalizers = len(layer_norms) > 1 or _differ(chains[0], chains[1], keys_matter=True)
    return normalizers, ", ".join(f"{key} = {numbers.setting(ours[key])}" for key in changed)


def unequal_budget(case: Case) -> Iterator[Fault]:
    """Budgets differ, or one arm's median run is under 90% of another's length, or imported logs count episodes or
    updates instead of steps."""
    unit = case.results.unit(case.family.env)
    taken = {arm: float(np.median([each.run.steps for each in runs])) for arm, runs in case.done()}
    budgets = {each.run.budget for each in members(case.arms)}
    if len(budgets) > 1 or (taken and min(taken.values()) < _BUDGET_TOLERANCE * max(taken.values())):
        lengths = numbers.span(budgets if len(budgets) > 1 else taken.values())
        particulars = f"{lengths} {unit}, all scored at {min(budgets):,}"
        yield Fault(tuple(case.arms), "Trained for unequal lengths", particulars, "Give every arm the same budget.")
    elif unit in ("episodes", "updates") and len(case.arms) > 1:
        remedy = f"An arm with longer episodes may have had more data. Log the {STEPS} as well."
        yield Fault(tuple(case.arms), "The budget is not in steps", f"the logs count {unit}", remedy)


def mixed_versions(case: Case) -> Iterator[Fault]:
    """Runs that are compared differ in a library's version or a plug-in's source, or the seeds of one arm in their
    settings. A setting that an older run lacks is no difference."""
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
        shared = {key: value for key, value in _settings(first).items() if key not in ("steps", "sources")}
        if seeds := [each.run.seed for each in others if _differ(shared, _settings(each))]:
            what, remedy = f"Other settings than seed {first.run.seed}", "Give these runs an arm of their own."
            yield Fault((arm,), what, seeds_text(seeds), remedy)


def dropped_arm(task: Task) -> Iterator[Fault]:
    """The folder has runs of an arm that the latest launch's study does not list."""
    remedy = "It is left out of the main figure and table, and stays in the CSV files. Say that it was tried."
    for arm, _ in task.runs():
        if arm in task.results.dropped:
            yield Fault((arm,), "Dropped from the study", "its runs are still in the folder", remedy)


def dropped_point(task: Task) -> Iterator[Fault]:
    """The folder has runs at a point that the sweep no longer lists. The finding says whether `tuned` still chooses
    it."""
    planned = bool(task.terms and task.terms.seeds)  # its pilots choose among the study's own points
    tuned = {(arm, point) for each in tunings(task) for arm, points in each.points.items() for point in points}
    for arm, points in task.points.items():
        dropped = [point for point in task.results.dropped_points.get(arm, ()) if points.get(point)]
        if chosen_from := [point for point in dropped if (arm, point) in tuned and not planned]:
            remedy = "Every value that was run counts as tuning. To tune without these, use another --out."
            yield Fault((arm,), "Taken out of the sweep, and still tuned among", numbers.listing(chosen_from), remedy)
        if rest := [point or "the runs without a sweep" for point in dropped if point not in chosen_from]:
            remedy = "They are left out of the main figure and table, and stay in the CSV files. Say what was tried."
            yield Fault((arm,), "No longer in the study", numbers.listing(rest), remedy)


def _settings(each: Scored) -> dict[str, Any]:
    """With the starts that an older run leaves unstated, since they are not today's defaults."""
    settings = dict(each.run.settings)
    if "normalizers" in settings:
        settings["normalizers"] = {
            site: [use | {"options": UNSTATED.get((site, use["use"]), {}) | use.get("options", {})} for use in chain]
            for site, chain in settings["normalizers"].items()
        }
    return settings


def _differ(ours: Any, theirs: Any, keys_matter: bool = False) -> bool:
    """A key that one side lacks, as an older run may, is no difference."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        shared = any(_differ(ours[key], theirs[key], key == "normalizers") for key in ours.keys() & theirs.keys())
        return shared or (keys_matter and ours.keys() != theirs.keys())
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) != len(theirs) or any(map(_differ, ours, theirs))
    return bool(ours != theirs)
