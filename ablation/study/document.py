"""Finding a study file, and applying `--set` to it."""

import os
import re
import tomllib
from pathlib import Path

from ablate_format.document import loads
from ablation.errors import InputError, unknown
from ablation.study.checks import Table, dotted


def bundled() -> dict[str, Path]:
    """The studies that ship with the package, by name."""
    package = Path(__file__).resolve().parents[1]
    in_wheel, in_checkout = package / "experiments", package.parent / "experiments"
    folder = in_wheel if in_wheel.is_dir() else in_checkout
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def locate(study: str | Path) -> Path:
    """The file that a path or a bundled name stands for."""
    path = Path(study)
    if os.path.isfile(path):  # noqa: PTH113, since `Path.is_file` raises if the name is too long
        return path
    if str(study) in bundled():
        return bundled()[str(study)]
    beside = [str(other) for other in sorted(path.parent.glob("*.toml"))]
    raise unknown("study file or bundled study", str(study), [*bundled(), *beside])


def parse_value(text: str) -> object:
    """A value typed on the command line: TOML if it is, else a bare string."""
    try:
        return loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def split_assignment(text: str) -> tuple[str, str]:
    """`KEY=VALUE`, split at the first equals sign outside quotes."""
    match = re.fullmatch(r"""((?:"[^"]*"|'[^']*'|[^="'])+)=(.*)""", text, re.DOTALL)
    if not match:
        raise InputError(f"{text!r} is not of the form KEY=VALUE")
    return match[1].strip(), match[2]


def key_path(key: str) -> tuple[str, ...]:
    """The parts of a dotted TOML key."""
    try:
        node = loads(f"{key} = 0")
    except tomllib.TOMLDecodeError:
        node = {}
    parts = []
    while isinstance(node, dict) and len(node) == 1:
        [(part, node)] = node.items()
        parts.append(part)
    if not parts or isinstance(node, dict):
        raise InputError(f"""{key!r} is not a key such as train.lr or train."ALE/Pong-v5".lr""")
    return tuple(parts)


def assign(document: Table, path: tuple[str, ...], value: object) -> None:
    """Set one value, as if the file had said so."""
    table = document
    for depth, part in enumerate(path[:-1], 1):
        table = table.setdefault(part, {})
        if not isinstance(table, dict):
            raise InputError(f"cannot set {dotted(*path)}, since {dotted(*path[:depth])} is not a table")
    table[path[-1]] = value
