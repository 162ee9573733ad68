"""Users' own code, named in a study file as `file.py:Name` or `module:Name`."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType

from ablation.errors import InputError, unknown


def names_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


def load(reference: str, base: Path) -> object:
    """The object that `reference` names. A file's path is relative to `base`."""
    location, _, name = reference.rpartition(":")
    module = _run_file(base / location) if names_file(reference) else import_module(location)
    if not hasattr(module, name):
        raise unknown(f"name in {location}:", name, [key for key in vars(module) if key[0] != "_"])
    return getattr(module, name)


def fingerprint(reference: str, base: Path) -> str | None:
    """A hash of the file that `reference` names, or None if it names no file."""
    return _digest(_read(base / reference.rpartition(":")[0])) if names_file(reference) else None


def import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise InputError(f"cannot import {name!r}: {type(error).__name__}: {error}") from error


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; paths are relative to the study file") from None


def _digest(source: bytes) -> str:
    # A checkout on Windows changes the line ends, not the program.
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


def _run_file(path: Path) -> ModuleType:
    source = _read(path)
    # The content is in the name, so a long-lived process never trains with a stale version.
    name = f"_ablate_source_{_digest(bytes(path) + source)[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            raise InputError(f"cannot import {path}: {type(error).__name__}: {error}") from error
    return sys.modules[name]
