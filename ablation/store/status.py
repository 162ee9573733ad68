"""The state of every run in a results folder."""

from pathlib import Path
from typing import Any

from ablation.errors import InputError
from ablation.store import lock, manifests

STATUSES = ("done", "diverged", "failed", "running", "interrupted", "missing")
_GROUP = ("env", "algo", "arm", "point")
COLUMNS = (*_GROUP, "seed", "status", "steps", "reason", "folder")


def run_states(root: Path) -> list[dict[str, Any]]:
    """A row of `COLUMNS` for each run that the latest study asks for, and for any other that is stored."""
    if not (root / "study.json").is_file():
        raise InputError(f"{root} is not a results folder: it has no study.json")
    rows: dict[tuple[Any, ...], tuple[Any, ...]] = {}
    for group in manifests.read(root / "study.json")["groups"]:
        for seed in group["seeds"]:
            rows[*(group[name] for name in _GROUP), seed] = ("missing", 0, None, None)
    unfinished = "running" if lock.is_held(root) else "interrupted"
    for folder, run in manifests.read_runs(root).items():
        status = unfinished if run["status"] == "running" else run["status"]
        rows[*(run[name] for name in _GROUP), run["seed"]] = (
            status,
            run["steps"],
            run.get("reason"),
            str(folder),
        )
    return [dict(zip(COLUMNS, identity + state, strict=True)) for identity, state in rows.items()]
