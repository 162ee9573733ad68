"""The state of every run in a results folder."""

from pathlib import Path
from typing import Any

from ablation.errors import InputError
from ablation.store import leases, manifests
from ablation.store.manifests import GROUP, IDENTITY

STATUSES = ("done", "diverged", "failed", "running", "interrupted", "missing")
COLUMNS = (*IDENTITY, "status", "steps", "reason", "folder", "resumes", "exact", "notes", "traceback")


def run_states(root: Path) -> list[dict[str, Any]]:
    """A row of `COLUMNS` for each run that the latest study asks for, and for any other that is stored."""
    if not (root / "study.json").is_file():
        raise InputError(f"{root} is not a results folder: it has no study.json")
    rows: dict[tuple[Any, ...], tuple[Any, ...]] = {}
    for group in manifests.read(root / "study.json")["groups"]:
        for seed in group["seeds"]:
            rows[*(group[name] for name in GROUP), seed] = ("missing", 0, None, None, 0, True, None, None)
    # Before and after, since runs begin and end while their manifests are read.
    claimed, runs = leases.claimed(root), manifests.read_runs(root)
    claimed |= leases.claimed(root)
    for folder, run in runs.items():
        abandoned = run["status"] == "running" and folder.relative_to(root).as_posix() not in claimed
        resumed = run.get("resumed", {})
        rows[tuple(run[name] for name in IDENTITY)] = (
            "interrupted" if abandoned else run["status"],
            run["steps"],
            run.get("reason"),
            str(folder),
            resumed.get("count", 0),
            resumed.get("exact", True),
            "; ".join(resumed.get("notes", [])) or None,
            run.get("traceback"),
        )
    return [dict(zip(COLUMNS, identity + state, strict=True)) for identity, state in rows.items()]
