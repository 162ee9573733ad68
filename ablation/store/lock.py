"""One launch at a time writes to a results folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ablation.errors import InputError


@contextmanager
def hold(root: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Make the folder and lock it, waiting for any other launch. The lock dies with the process."""
    lock = FileLock(root / ".lock")
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.5)
    except Timeout:
        on_wait()
        lock.acquire()
    except OSError as error:
        raise InputError(f"cannot write to {root}: {error.strerror}; choose another --out") from None
    try:
        yield
    finally:
        lock.release()


def is_held(root: Path) -> bool:
    if not (root / ".lock").exists():
        return False
    try:
        with FileLock(root / ".lock", timeout=0):
            return False
    except OSError:  # A timeout, or a lock that is another user's, who may well be training.
        return True
