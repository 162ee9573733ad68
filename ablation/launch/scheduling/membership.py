"""Entering a results folder. Launches of one study share it, and a launch of another waits for them to end."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ablation.launch.planning import existing
from ablation.launch.planning.grid import Grid
from ablation.launch.workers import progress
from ablation.store import checkpoints, leases, lock, manifests, mirror

_RETRY = 0.5  # seconds


@dataclass(frozen=True)
class Membership:
    root: Path
    manifest: manifests.Manifest
    study: str  # the manifest's digest
    lease: leases.Lease

    def publish(self, *, tensorboard: bool) -> None:
        """Write study.json, and do what is still owed to finished runs."""
        with lock.hold(self.root):
            manifests.write(self.root / "study.json", self.manifest)
            for folder, run in manifests.read_runs(self.root).items():
                if run["status"] in manifests.FINISHED:
                    checkpoints.remove_all(folder)  # left by a kill just as the run ended
                    if tensorboard and not mirror.exists(folder):
                        mirror.Mirror(folder, run["settings"]["steps"]).catch_up()


@contextmanager
def join(grid: Grid, root: Path, note: Callable[[str], None]) -> Iterator[Membership]:
    manifest = existing.study_manifest(grid)
    study = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
    waiting = cache(lambda: note(f"Waiting for another launch to finish with {root}"))
    while True:
        with lock.hold(root, waiting):
            if _tidy(root) <= {study}:
                lease = leases.Lease(root, study)
                break
        waiting()
        time.sleep(_RETRY)
    try:
        yield Membership(root, manifest, study, lease)
    finally:
        lease.release()
        with suppress(OSError):
            if root.exists():
                with lock.hold(root):
                    _tidy(root)


def _tidy(root: Path) -> set[str]:
    """Clear away what ended launches left, and return the studies of the others."""
    leases.sweep(root)
    if not (studies := leases.studies(root)):
        progress.clear(root)
    return studies
