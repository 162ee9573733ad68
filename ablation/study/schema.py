"""The structure of a study file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ablation.errors import InputError, about
from ablation.sources import Sources
from ablation.study import document
from ablation.study.arms import Arm, parse_arms, parse_train, require_visible
from ablation.study.atari import Atari
from ablation.study.checks import (
    Count,
    Natural,
    Table,
    checked,
    checked_list,
    checked_model,
    checked_table,
    dotted,
    require_known,
)
from ablation.study.factors import parse_factors
from ablation.study.settings import ALGOS, Evaluation, Train

MOST_RUNS = 1_000_000
_REQUIRED = {"envs": '["CartPole-v1"]', "algos": '["a2c", "ppo"]', "seeds": "10", "steps": "100_000"}
_KEYS = (*_REQUIRED, "baseline", "train", "sweep", "arms", "factors", "design", "atari", "evaluation", "report")

KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class Study:
    """A study file whose keys and types are right. Its environments and normalizers are not looked up yet."""

    path: Path
    sources: Sources
    label: str  # the file and its overrides, for messages
    envs: list[str]
    algos: list[str]
    seeds: Sequence[int]
    steps: dict[str, int]  # by environment
    baseline: str
    train: dict[KeyPath, Table]  # by scope: (), (algo,), (env,) or (env, algo)
    sweep: dict[str, list[object]]
    arms: dict[str, Arm]
    design: str | None
    factors: dict[str, list[str]]  # for each arm that the design generated, the factors that are on
    atari: Atari
    evaluation: Evaluation
    report: Table
    overridden: frozenset[KeyPath]


def load_study(study: str | Path, overrides: Mapping[str, object] | None = None) -> Study:
    """Read a study file or bundled study. `overrides` maps dotted keys to the values that replace the file's."""
    path = document.locate(study)
    changes = {document.key_path(key): value for key, value in (overrides or {}).items()}
    with about(str(study)):
        table = document.read(path)
    label = f"{study} (with {', '.join(overrides)} overridden)" if overrides else str(study)
    with about(label):
        for key, value in changes.items():
            document.assign(table, key, value)
        return _parse(table, path.absolute(), label, frozenset(changes))


def _parse(table: Table, path: Path, label: str, overridden: frozenset[KeyPath]) -> Study:
    for key in table:
        if key in Train.model_fields:
            raise InputError(f"{key} belongs in the [train] table")
    require_known("key", table, _KEYS)
    for key, example in _REQUIRED.items():
        if key not in table:
            raise InputError(f"{key} is missing; above the first [table], add for example {key} = {example}")

    envs = checked_list(str, table["envs"], "envs")
    algos = checked_list(str, table["algos"], "algos")
    with about("algos"):
        require_known("algorithm", algos, ALGOS)
    seeds = _seeds(table["seeds"])
    sweep = _sweep(table.get("sweep", {}))
    design = parse_factors(table.get("factors"), table.get("design"), sweep)
    runs_per_arm = math.prod(map(len, [envs, algos, seeds, *sweep.values()]))
    _require_modest(runs_per_arm * design.size)  # before it makes its arms
    arms = design.arms_with(parse_arms(table.get("arms", {} if design.name else {"none": {}}), "arms", sweep, _KEYS))
    if not arms:
        raise InputError("arms: the table is empty; `none = {}` is the arm with no normalization")
    usual = "none" if "none" in arms and not design.name else next(iter(arms))
    baseline = checked(str, table.get("baseline", usual), "baseline")
    with about("baseline"):
        require_known("arm", [baseline], arms)
    _require_modest(runs_per_arm * len(arms))

    return Study(
        path=path,
        sources=Sources(path.parent),
        label=label,
        envs=envs,
        algos=algos,
        seeds=seeds,
        steps=_steps(table["steps"], envs),
        baseline=baseline,
        train=_scopes(table.get("train", {}), (), [*envs, *ALGOS]),
        sweep=sweep,
        arms=arms,
        design=design.name,
        factors=design.combinations(),
        atari=checked_model(Atari, table.get("atari", {}), "atari"),
        evaluation=checked_model(Evaluation, table.get("evaluation", {}), "evaluation"),
        report=_report(table.get("report", {}), arms),
        overridden=overridden,
    )


def _require_modest(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"the grid has {runs:,} runs or more, and the limit is {MOST_RUNS:,}")


def _seeds(value: object) -> Sequence[int]:
    if isinstance(value, list):
        return checked_list(Natural, value, "seeds")
    count = checked(Count, value, "seeds")
    _require_modest(count)
    return range(count)


def _steps(value: object, envs: list[str]) -> dict[str, int]:
    if not isinstance(value, dict):
        return dict.fromkeys(envs, checked(Count, value, "steps"))
    steps: dict[str, int] = checked(dict[str, Count], checked_table(value, envs, "steps"), "steps")
    for env in envs:
        if env not in steps:
            raise InputError(f"steps: no budget for {env}")
    return steps


def _scopes(value: object, scope: KeyPath, inner: Sequence[str]) -> dict[KeyPath, Table]:
    """One `[train...]` table's settings, and those of the tables named `inner` within it."""
    key = dotted("train", *scope)
    table = checked_table(value, [*Train.model_fields, *inner], key)
    scopes = {scope: parse_train({name: table[name] for name in table if name not in inner}, key)}
    for name in inner:
        if name in table:
            scopes |= _scopes(table[name], (*scope, name), () if name in ALGOS else ALGOS)
    return scopes


def _sweep(value: object) -> dict[str, list[object]]:
    sweep = {}
    for name, values in sorted(checked_table(value, Train.model_fields, "sweep").items()):
        key = dotted("sweep", name)
        typed = [parse_train({name: entry}, "sweep")[name] for entry in checked(list, values, key)]
        sweep[name] = checked_list(object, typed, key)
    return sweep


def _report(value: object, arms: Mapping[str, Arm]) -> Table:
    table = checked_table(value, ("labels", "order"), "report")
    labels = checked(dict[str, str], checked_table(table.get("labels", {}), arms, "report.labels"), "report.labels")
    for arm, label in labels.items():
        require_visible(label, dotted("report", "labels", arm))
    with about("report.labels"):
        checked_list(str, [labels.get(arm, arm) for arm in arms], "two arms would look the same")
    order = checked_list(str, table["order"], "report.order") if "order" in table else []
    with about("report.order"):
        require_known("arm", order, arms)
    return {"labels": labels, "order": order}
