"""The state of every run in a results folder."""

from pathlib import Path
from typing import Any

from ablate_format.folder.damage import Damage, damage_of
from ablate_format.folder.runs import stored_runs
from ablate_format.manifests import IDENTITY, identity_of, planned
from ablation.errors import InputError
from ablation.store import leases, manifests

STATUSES = ("done", "diverged", "damaged", "failed", "running", "interrupted", "missing")
COLUMNS = (*IDENTITY, "status", "steps", "reason", "folder", "resumes", "exact", "notes", "traceback")

_MISSING = dict.fromkeys(COLUMNS) | {"status": "missing", "steps": 0, "resumes": 0, "exact": True}


def run_states(root: Path) -> list[dict[str, Any]]:
    """A row of `COLUMNS` for each run that the latest study asks for, and for any other that is stored."""
    if not (root / "study.json").is_file():
        raise InputError(f"{root} is not a results folder: it has no study.json")
    wanted = planned(manifests.read(root / "study.json"))
    rows: dict[tuple[Any, ...], dict[str, Any]] = {identity: {} for identity in wanted}
    # Before and after, since runs begin and end while their manifests are read.
    claimed, stored = leases.claimed(root), stored_runs(root, wanted)
    claimed |= leases.claimed(root)
    for folder, run in stored.manifests.items():
        abandoned = run["status"] == "running" and folder.relative_to(root).as_posix() not in claimed
        resumed = run.get("resumed", {})
        rows[identity_of(run)] = {
            "status": "interrupted" if abandoned else run["status"],
            "steps": run["steps"],
            "reason": run.get("reason"),
            "folder": str(folder),
            "resumes": resumed.get("count", 0),
            "exact": resumed.get("exact", True),
            "notes": "; ".join(resumed.get("notes", [])) or None,
            "traceback": run.get("traceback"),
        } | _damaged(damage_of(folder, run))
    for folder, identity, damage in stored.unreadable:
        rows[identity or _named_by(folder.relative_to(root))] = {"folder": str(folder)} | _damaged([damage])
    return [_MISSING | dict(zip(IDENTITY, identity, strict=True)) | state for identity, state in rows.items()]


def _damaged(found: list[Damage]) -> dict[str, str]:
    return {"status": "damaged", "reason": "; ".join(map(str, found))} if found else {}


def _named_by(folder: Path) -> tuple[Any, ...]:
    """For a run of which nothing is known but its place."""
    env, algo, arm, *point, name = folder.parts
    seed = name.removeprefix("seed-")
    return env, algo, arm, "".join(point), int(seed) if seed.isdecimal() else seed
