"""The structure of a study file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ablation.errors import InputError, about
from ablation.sources import Sources
from ablation.study import document
from ablation.study.checks import (
    Count,
    Natural,
    Table,
    checked,
    checked_list,
    checked_table,
    dotted,
    require_known,
)
from ablation.study.settings import ALGOS, SITES, Atari, Train

MOST_RUNS = 1_000_000
_REQUIRED = {"envs": '["CartPole-v1"]', "algos": '["a2c", "ppo"]', "seeds": "10", "steps": "100_000"}
_KEYS = (*_REQUIRED, "baseline", "train", "sweep", "arms", "atari")

KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class Arm:
    chains: dict[str, list[tuple[str, Table]]]  # by site, each normalizer's name and options
    train: Table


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
    atari: Atari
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
    arms = _arms(table.get("arms", {"none": {}}), sweep)
    baseline = checked(str, table.get("baseline", "none" if "none" in arms else next(iter(arms))), "baseline")
    with about("baseline"):
        require_known("arm", [baseline], arms)
    _require_modest(math.prod(map(len, [envs, algos, seeds, arms, *sweep.values()])))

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
        atari=checked(Atari, checked_table(table.get("atari", {}), Atari.model_fields, "atari"), "atari"),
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


def _train(value: object, key: str) -> Table:
    train: Train = checked(Train, checked_table(value, Train.model_fields, key), key)
    return train.model_dump(exclude_unset=True)


def _scopes(value: object, scope: KeyPath, inner: Sequence[str]) -> dict[KeyPath, Table]:
    """One `[train...]` table's settings, and those of the tables named `inner` within it."""
    key = dotted("train", *scope)
    table = checked_table(value, [*Train.model_fields, *inner], key)
    scopes = {scope: _train({name: table[name] for name in table if name not in inner}, key)}
    for name in inner:
        if name in table:
            scopes |= _scopes(table[name], (*scope, name), () if name in ALGOS else ALGOS)
    return scopes


def _sweep(value: object) -> dict[str, list[object]]:
    sweep = {}
    for name, values in sorted(checked_table(value, Train.model_fields, "sweep").items()):
        key = dotted("sweep", name)
        typed = [_train({name: entry}, "sweep")[name] for entry in checked(list, values, key)]
        sweep[name] = checked_list(object, typed, key)
    return sweep


def _arms(value: object, sweep: Mapping[str, object]) -> dict[str, Arm]:
    arms = {}
    for name, entry in checked(Table, value, "arms").items():
        key = dotted("arms", name)
        if not name.strip() or not name.isprintable():
            raise InputError(f"{key}: an arm's name must be visible text on one line")
        if name in _KEYS and not isinstance(entry, dict):
            raise InputError(f"{key}: {name} belongs above the first [table]")
        for setting in checked(Table, entry, key):
            if setting in Train.model_fields:
                raise InputError(f"{key}: {setting} is a training setting; write train = {{ {setting} = ... }}")
        table = checked_table(entry, [*SITES, "train"], key)
        train = _train(table.get("train", {}), f"{key}.train")
        if swept := sorted(train.keys() & sweep.keys()):
            raise InputError(f"{key}.train.{swept[0]}: [sweep] sets this too; keep one of them")
        chains = {site: _chain(table.get(site, []), f"{key}.{site}") for site in SITES}
        arms[name] = Arm({site: chain for site, chain in chains.items() if chain}, train)
    if not arms:
        raise InputError("arms: the table is empty; `none = {}` is the arm with no normalization")
    return arms


def _chain(value: object, key: str) -> list[tuple[str, Table]]:
    chain: list[tuple[str, Table]] = []
    for entry in value if isinstance(value, list) else [value]:
        match entry:
            case str(name):
                chain.append((name, {}))
            case {"use": str(name), **options}:
                chain.append((name, {str(option): setting for option, setting in options.items()}))
            case _:
                raise InputError(
                    f"""{key}: must be a normalizer's name, a table such as {{ use = "name", option = 1 }}, """
                    "or a list of these"
                )
    return chain
