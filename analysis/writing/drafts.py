"""Putting a set of files in the place of an earlier set."""

import ctypes
import errno
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from analysis.errors import InputError

DRAFT, LOCK = ".ablate-draft", ".ablate-lock"
_DEVICE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)  # no fault of the input
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def replacing(out: Path, outgoing: Callable[[Sequence[str]], Collection[str]], last: str) -> Iterator[Path]:
    """Give an empty folder, whose files go to `out` if the block succeeds.

    `outgoing` takes their names and returns those of the files that they supersede, or raises. The file `last` is
    in `out` only while all the others of its set are.
    """
    with _blaming(out), _locked(out) as folder:
        draft, aside = folder / DRAFT, folder.with_name(f".{folder.name}{DRAFT}")
        _discard(draft, aside)  # a killed writer's
        try:
            draft.mkdir()
            yield draft
            new = sorted(files_in(draft), key=lambda name: (name == last, not name.startswith(".")))
            old = sorted(outgoing(new), key=lambda name: (name != last, name.startswith(".")))
            # Ctrl-C reaches only the main thread, which then waits for this one.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(lambda: None).result()  # a pool does not wait for a thread that it was still starting
                thread.submit(_put_in_place, folder, aside, old, new).result()
        finally:
            _discard(draft, aside)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def files_in(folder: Path) -> Iterator[str]:
    """Everything below it but folders, lazily. A link is not followed."""
    for path in folder.iterdir():
        if path.is_symlink() or not path.is_dir():
            yield path.name
        else:
            yield from (f"{path.name}/{name}" for name in files_in(path))


def _put_in_place(folder: Path, aside: Path, old: Sequence[str], new: Sequence[str]) -> None:
    """No file is opened for writing, so a hard link to an old one keeps its content."""
    if _swap(folder, aside, old):
        return
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    # All the old files go before a new one comes, so the two sets never mix.
    for name in old:
        (folder / name).unlink()
    for name in new:
        (folder / DRAFT / name).rename(folder / name)


def _swap(folder: Path, aside: Path, old: Collection[str]) -> bool:
    """Exchange the folder for its draft in one step, if it holds nothing else and the system can."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if exchange is None or not _holds_only(folder, {*old, DRAFT, LOCK}):
        return False
    draft = folder / DRAFT
    try:
        if Path.cwd().is_relative_to(folder):
            return False
        shutil.copymode(folder, draft)
        (draft / LOCK).hardlink_to(folder / LOCK)
        draft.rename(aside)
    except OSError:  # such as a mount point, or a parent that is not ours to write in
        return False
    if refused := exchange(_AT_FDCWD, bytes(aside), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE):
        aside.rename(draft)
    return not refused


def _holds_only(folder: Path, names: Collection[str]) -> bool:
    for path in folder.iterdir():
        if path.name not in names:
            inner = {name.partition("/")[2] for name in names if name.startswith(f"{path.name}/")}
            if not inner or not _holds_only(path, inner):
                return False
    return True


def _discard(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(out: Path) -> Iterator[Path]:
    """Make the folder and wait for any other writer. Folders made for nothing are removed again."""
    folder = Path(os.path.realpath(out))
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK, fallback_to_soft=False):
            try:
                yield folder
            finally:
                with suppress(OSError):  # a waiter sees that the file is gone, and makes another
                    (folder / LOCK).unlink()
    finally:
        for path in made:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _blaming(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _DEVICE_FAULTS:
            raise OSError(error.errno, f"cannot write to {out}: {error.strerror}; free some space") from None
        cause = "its file system has no locks (flock)" if error.errno == errno.ENOSYS else error.strerror or error
        raise InputError(f"cannot write to {out}: {cause}; choose another --out") from None
