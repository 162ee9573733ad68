"""Users' own code, named in a study file as `file.py:Name` or `module:Name`."""

import hashlib
import importlib
import inspect
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from ablation.errors import InputError, unknown

_IMPORTED: dict[str, tuple[object, str]] = {}  # each plug-in module's spec, and its hash when that was first seen


def names_file(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


@dataclass(frozen=True)
class Sources:
    """The code of one study.

    Each file is read once, and its text travels to the workers with this value. So an edit during a launch cannot
    put other code under the hash that the manifests record.
    """

    folder: Path  # the study file's
    _texts: dict[str, bytes] = field(default_factory=dict, repr=False)
    _modules: dict[str, str] = field(default_factory=dict, repr=False)  # each one's hash at the launch

    def load(self, reference: str) -> object:
        """The object that `reference` names."""
        location, _, name = reference.rpartition(":")
        module = self._run_file(location) if names_file(reference) else self.import_module(location)
        if not hasattr(module, name):
            raise unknown(f"name in {location}:", name, [key for key in vars(module) if key[0] != "_"])
        found = getattr(module, name)
        if not names_file(reference):
            self._module_digest(found)
        return found

    def fingerprint(self, reference: str) -> str:
        """A hash of the file that `reference` names or, for a module, of the file that defines the object."""
        if names_file(reference):
            return _digest(self._text(reference.rpartition(":")[0]))
        return self._module_digest(self.load(reference))

    def import_module(self, name: str) -> ModuleType:
        _make_importable(self.folder)
        try:
            return importlib.import_module(name)
        except Exception as error:
            raise InputError(f"cannot import {name!r}: {type(error).__name__}: {error}") from error

    def _module_digest(self, found: object) -> str:
        """A module is imported once a process, so the code that runs may be older or newer than the launch."""
        name = getattr(found, "__module__", "")
        try:
            present = _digest(Path(inspect.getfile(sys.modules[name])).read_bytes())
        except (KeyError, TypeError, OSError):  # defined at a prompt, or in an archive
            return self._modules.setdefault(name, _digest(b""))
        spec = sys.modules[name].__spec__  # a reload makes a new one
        if name not in _IMPORTED or _IMPORTED[name][0] is not spec:
            _IMPORTED[name] = spec, present
        if _IMPORTED[name][1] != self._modules.setdefault(name, present):
            raise InputError(f"the module {name} was edited while Python was running; reload it, or start again")
        return self._modules[name]

    def _text(self, location: str) -> bytes:
        if location not in self._texts:
            path = self.folder / location
            try:
                self._texts[location] = path.read_bytes()
            except OSError as error:
                raise InputError(
                    f"cannot read {path}: {error.strerror}; paths are relative to the study file"
                ) from None
        return self._texts[location]

    def _run_file(self, location: str) -> ModuleType:
        path, text = self.folder / location, self._text(location)
        # The content is in the name, so a long-lived process never trains with a stale version.
        name = f"_ablate_source_{_digest(bytes(path) + text)[:16]}"
        if name not in sys.modules:
            _make_importable(path.parent)
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(path)
            try:
                exec(compile(text, path, "exec"), vars(module))
            except Exception as error:
                del sys.modules[name]
                raise InputError(f"cannot import {path}: {type(error).__name__}: {error}") from error
        return sys.modules[name]


def _digest(text: bytes) -> str:
    # A checkout on Windows changes the line ends, not the program.
    return hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()


def _make_importable(folder: Path) -> None:
    """Last on the path, so that a user's file never hides an installed package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
