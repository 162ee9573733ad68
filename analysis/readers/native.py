"""Reading a results folder in format 1."""

import io
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.data.digest import Columns, Digest, digest, up_to
from analysis.data.results import Family, Random, Results, Run, Unfinished
from analysis.errors import InputError

FORMAT = 1
_EPISODE_COLUMNS = ("step", "return", "length")
_RUN_KEYS = {"env": str, "algo": str, "point": str, "arm": str, "seed": int, "status": str, "steps": int}


def read_native(root: Path) -> Results:
    study = read_manifest(root / "study.json", name=str, baseline=str, groups=list)
    try:
        planned = [(_family(group), group["arm"], seed) for group in study["groups"] for seed in group["seeds"]]
    except (KeyError, TypeError) as error:
        raise InputError(f"{root / 'study.json'} has a damaged group ({error}); run the study again") from None
    statuses = dict.fromkeys(planned, "not started")
    runs: dict[tuple[Family, str, int], Run] = {}
    folders: dict[tuple[Family, str, int], Path] = {}
    for path in sorted([*root.glob("*/*/*/seed-*/run.json"), *root.glob("*/*/*/*/seed-*/run.json")]):
        manifest = read_manifest(path, **_RUN_KEYS, settings=dict)
        key = _family(manifest), manifest["arm"], manifest["seed"]
        if folders.setdefault(key, path.parent) != path.parent:
            raise InputError(f"{folders[key]} and {path.parent} hold the same run; remove one")
        statuses[key] = "still running or interrupted" if manifest["status"] == "running" else manifest["status"]
        if manifest["status"] in ("done", "diverged"):
            if not isinstance(budget := manifest["settings"].get("steps"), int) or budget < 1:
                raise InputError(f"{path} has no budget in settings.steps")
            runs[key] = Run(
                *key,
                budget=budget,
                steps=manifest["steps"],
                diverged=manifest["status"] == "diverged",
                manifest=manifest,
                episodes=partial(_table, path.parent / "episodes.csv", _EPISODE_COLUMNS),
                digest=partial(_digest, path.parent, manifest),
            )

    random = [read_manifest(path, env=str, mean=int | float | None) for path in sorted(root.glob("*/random.json"))]
    arms, shown = list(dict.fromkeys(arm for _, arm, _ in statuses)), study.get("report") or {}
    return Results(
        name=study["name"],
        baseline=study["baseline"],
        arms=list(dict.fromkeys([*(arm for arm in shown.get("order") or () if arm in arms), *arms])),
        runs=[runs[key] for key in statuses if key in runs],
        unfinished=[Unfinished(*key, status) for key, status in statuses.items() if key not in runs],
        random={
            each["env"]: Random(each["mean"], each.get("standard_error") or 0.0)
            for each in random
            if each["mean"] is not None
        },
        labels=shown.get("labels") or {},
        factors=study.get("factors", {}) if study.get("design") == "factorial" else {},
    )


def read_manifest(path: Path, /, **required: Any) -> dict[str, Any]:
    """A JSON file of ours, which has the `required` keys with values of these types."""
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise InputError(f"{path} was not written by ablate")
    if manifest["format"] > FORMAT:
        raise InputError(f"{path} is in format {manifest['format']}, which needs a newer ablate")
    for key, kind in required.items():
        if key not in manifest:
            raise InputError(f"{path} has no {key!r}")
        if not isinstance(manifest[key], kind):
            raise InputError(f"{path} has an impossible {key!r}: {manifest[key]!r}")
    return manifest


def _family(manifest: Mapping[str, Any]) -> Family:
    return Family(manifest["env"], manifest["algo"], manifest["point"])


def _digest(folder: Path, manifest: Mapping[str, Any], budget: int) -> Digest:
    episodes, updates = _table(folder / "episodes.csv", _EPISODE_COLUMNS), _table(folder / "updates.csv", ("step",))
    evaluations: Columns = {}
    if manifest["status"] == "done":
        if not np.isfinite(episodes["return"]).all():
            raise InputError(f"{folder / 'episodes.csv'} lacks a return")
        if (path := folder / "evaluations.csv").is_file() and path.stat().st_size:
            evaluations = _table(path, _EPISODE_COLUMNS)
    if budget < manifest["settings"]["steps"]:
        # Its last evaluation came after more training than the others had.
        return digest(up_to(episodes, budget), up_to(updates, budget), {}, budget)
    return digest(episodes, updates, evaluations, budget)


def _table(path: Path, required: tuple[str, ...]) -> Columns:
    try:
        data = path.read_bytes()
        frame = pd.read_csv(io.BytesIO(data), dtype=float)
    except FileNotFoundError:
        raise InputError(f"{path} is missing; restore it, or remove its folder to train the run again") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {str(error).strip()}") from None
    names = frame.columns.tolist()
    if missing := [column for column in required if column not in names]:
        raise InputError(f"{path} has no column {missing[0]!r}; its header is {','.join(names)}")
    if not isinstance(frame.index, pd.RangeIndex):
        raise InputError(f"{path} has more values in a row than in its header")
    if not data.endswith((b"\n", b"\r")):
        raise InputError(f"{path}, line {len(data.splitlines())} is cut off: it has no line end")
    values = frame.to_numpy(float)
    table = dict(zip(names, values[~np.isnan(values).all(1)].T, strict=True))
    # A return may be NaN, in the episode in which a run diverged. A count never is.
    for name in [column for column in required if column != "return"]:
        if (damaged := np.flatnonzero(~np.isfinite(table[name]) | (table[name] != np.floor(table[name])))).size:
            raise InputError(f"{path}, row {damaged[0] + 1}: a count of steps is missing or not whole")
        table[name] = table[name].astype(np.int64)
    order = np.argsort(table["step"], kind="stable")
    return {name: column[order] for name, column in table.items()}
