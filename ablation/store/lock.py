"""File locks in a results folder. A lock dies with the process that holds it."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ablation.errors import InputError
from ablation.store.manifests import is_disk_full

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def flock(path: Path) -> BaseFileLock:
    """filelock would otherwise fall back on a marker file, which outlives a killed process."""
    return FileLock(path, fallback_to_soft=False)


@contextmanager
def hold(root: Path, on_wait: Callable[[], None] = lambda: None, name: str = ".lock") -> Iterator[None]:
    """Make the folder and take one of its locks, waiting for whoever has it."""
    lock = flock(root / name)
    new = [folder for folder in (root, *root.parents) if not os.path.lexists(folder)]
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=2)
    except Timeout:
        on_wait()
        lock.acquire()
    except OSError as error:
        if is_disk_full(error):
            raise
        if error.errno not in _NO_FLOCK:
            raise InputError(f"cannot write to {root}: {error.strerror}; choose another --out") from None
        with suppress(OSError):
            for folder in new:
                (folder / name).unlink(missing_ok=True)
                folder.rmdir()
        raise InputError(
            f"the file system of {root} has no file locks (flock: {error.strerror}), which keep two processes from "
            "training one run; choose an --out elsewhere, or have it mounted with locks (on Lustre, -o flock)"
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with flock(path).acquire(timeout=0):
            return False
    except OSError as error:  # A timeout, or a lock that is another user's, who may well be training.
        return error.errno not in _NO_FLOCK
