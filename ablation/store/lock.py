"""File locks in a results folder. A lock dies with the process that holds it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ablation.errors import InputError
from ablation.store.manifests import is_disk_full


@contextmanager
def hold(root: Path, on_wait: Callable[[], None] = lambda: None, name: str = ".lock") -> Iterator[None]:
    """Make the folder and take one of its locks, waiting for whoever has it."""
    lock = FileLock(root / name)
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=2)
    except Timeout:
        on_wait()
        lock.acquire()
    except OSError as error:
        if is_disk_full(error):
            raise
        raise InputError(f"cannot write to {root}: {error.strerror}; choose another --out") from None
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except OSError:  # A timeout, or a lock that is another user's, who may well be training.
        return True
