"""Who is at work in a results folder: each launch holds a lease, and so does each worker, on the runs it trains.

A lease is a JSON file and a lock beside it, and counts only while the lock is held. So a killed process leaves
nothing to time out, and a cohort of any size takes one file descriptor. Leases are taken under the folder's lock.
"""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from ablation.store import lock
from ablation.store.manifests import replace_file


class Lease:
    def __init__(self, root: Path, study: str, keys: Sequence[str] = ()):
        """`study` is a digest of study.json, and `keys` are paths within `root` that nobody else may write."""
        self.name = uuid.uuid4().hex
        self._path = _path(root, self.name)
        self._path.parent.mkdir(exist_ok=True)
        self._lock = FileLock(self._path.with_suffix(".lock"))
        self._lock.acquire()
        try:
            replace_file(self._path, json.dumps({"study": study, "keys": keys}).encode(), durable=False)
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self._lock.release()
        with suppress(OSError):
            self._path.with_suffix(".lock").unlink()


def exists(root: Path, name: str) -> bool:
    return _path(root, name).exists()


def is_live(root: Path, name: str) -> bool:
    return exists(root, name) and lock.is_held(_path(root, name).with_suffix(".lock"))


def studies(root: Path) -> set[str]:
    """The digests of the studies that are being trained."""
    return {lease["study"] for lease in _live(root)}


def claimed(root: Path) -> set[str]:
    return {key for lease in _live(root) for key in lease["keys"]}


@contextmanager
def claim(root: Path, study: str, keys: Sequence[str]) -> Iterator[set[str]]:
    """Hold those of `keys` that nobody else does, for a block."""
    with lock.hold(root):
        free = set(keys) - claimed(root)
        lease = Lease(root, study, sorted(free))
    try:
        yield free
    finally:
        lease.release()


def sweep(root: Path) -> None:
    """Remove what killed processes left. The caller holds the folder's lock."""
    for path in _folder(root).glob("*"):
        if not is_live(root, path.name.strip(".").partition(".")[0]):
            with suppress(OSError):
                path.unlink()


def _live(root: Path) -> list[dict[str, Any]]:
    leases = []
    for path in _folder(root).glob("*.json"):
        with suppress(FileNotFoundError, ValueError):  # released meanwhile, or left empty by a power cut
            if is_live(root, path.stem):
                leases.append(json.loads(path.read_bytes()))
    return leases


def _folder(root: Path) -> Path:
    return root / ".leases"


def _path(root: Path, name: str) -> Path:
    return _folder(root) / f"{name}.json"
