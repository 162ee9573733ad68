"""Reading a results folder in format 1."""

import io
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.results import Family, Results, Run, Unfinished

_NEWEST_FORMAT = 1
_EPISODE_COLUMNS = ("step", "return", "length")


def read_results(root: Path) -> Results:
    if not (root / "study.json").is_file():
        raise InputError(f"{root} is not a results folder: it has no study.json")
    study = _manifest(root / "study.json", "name", "baseline", "groups")
    planned = [(_family(group), group["arm"], seed) for group in study["groups"] for seed in group["seeds"]]
    statuses = dict.fromkeys(planned, "not started")
    runs: dict[tuple[Family, str, int], Run] = {}
    folders: dict[tuple[Family, str, int], Path] = {}
    for path in sorted([*root.glob("*/*/*/seed-*/run.json"), *root.glob("*/*/*/*/seed-*/run.json")]):
        manifest = _manifest(path, "env", "algo", "point", "arm", "seed", "status", "steps", "settings")
        key = _family(manifest), manifest["arm"], manifest["seed"]
        if folders.setdefault(key, path.parent) != path.parent:
            raise InputError(f"{folders[key]} and {path.parent} hold the same run; remove one")
        statuses[key] = "still running or interrupted" if manifest["status"] == "running" else manifest["status"]
        if manifest["status"] in ("done", "diverged"):
            runs[key] = Run(
                *key,
                budget=manifest["settings"]["steps"],
                train=manifest["settings"].get("train", {}),
                diverged_at=manifest["steps"] if manifest["status"] == "diverged" else None,
                episodes=partial(_table, path.parent / "episodes.csv", _EPISODE_COLUMNS),
                updates=partial(_table, path.parent / "updates.csv", ("step",)),
            )

    random = [_manifest(path, "env", "mean") for path in sorted(root.glob("*/random.json"))]
    return Results(
        name=study["name"],
        baseline=study["baseline"],
        arms=list(dict.fromkeys(arm for _, arm, _ in statuses)),
        runs=[runs[key] for key in statuses if key in runs],
        unfinished=[Unfinished(*key, status) for key, status in statuses.items() if key not in runs],
        random={each["env"]: each["mean"] for each in random if each["mean"] is not None},
    )


def _family(manifest: dict[str, Any]) -> Family:
    return Family(manifest["env"], manifest["algo"], manifest["point"])


def _manifest(path: Path, *required: str) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise InputError(f"{path} was not written by ablate")
    if manifest["format"] > _NEWEST_FORMAT:
        raise InputError(f"{path} is in format {manifest['format']}, which needs a newer ablate")
    if missing := [key for key in required if key not in manifest]:
        raise InputError(f"{path} has no {missing[0]!r}")
    return manifest


def _table(path: Path, required: tuple[str, ...]) -> pd.DataFrame:
    try:
        data = path.read_bytes()
        table = pd.read_csv(io.BytesIO(data), dtype=float)
    except FileNotFoundError:
        raise InputError(f"{path} is missing; restore it, or remove its folder to train the run again") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {str(error).strip()}") from None
    if missing := [column for column in required if column not in table]:
        raise InputError(f"{path} has no column {missing[0]!r}; its header is {','.join(table.columns)}")
    if not isinstance(table.index, pd.RangeIndex):
        raise InputError(f"{path} has more values in a row than in its header")
    if not data.endswith((b"\n", b"\r")):
        raise InputError(f"{path} is cut off: its last line has no line end")
    table = table.dropna(how="all")
    # A return may be NaN, in the episode in which a run diverged. A count never is.
    counts = table[[column for column in required if column != "return"]]
    if (damaged := np.flatnonzero((counts % 1 != 0).any(axis=1))).size:
        raise InputError(f"{path}, row {damaged[0] + 1}: a count of steps is missing or not whole")
    return table.astype(dict.fromkeys(counts, "int64")).sort_values("step", kind="stable", ignore_index=True)
