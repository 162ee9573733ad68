"""Finding a study file, reading its TOML, and applying `--set` to it."""

import codecs
import re
import tomllib
from pathlib import Path

from ablation.errors import InputError, unknown
from ablation.study.checks import Table, dotted

_MOST_BYTES = 1 << 20


def bundled() -> dict[str, Path]:
    """The studies that ship with the package, by name."""
    package = Path(__file__).resolve().parents[1]
    in_wheel, in_checkout = package / "experiments", package.parent / "experiments"
    folder = in_wheel if in_wheel.is_dir() else in_checkout
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def locate(study: str | Path) -> Path:
    """The file that a path or a bundled name stands for."""
    path = Path(study)
    if path.is_file():
        return path
    if str(study) in bundled():
        return bundled()[str(study)]
    beside = [str(other) for other in sorted(path.parent.glob("*.toml"))]
    raise unknown("study file or bundled study", str(study), [*bundled(), *beside])


def read(path: Path) -> Table:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError("over 1 MiB, which is too large for a study file")
        data = path.read_bytes()
        # Windows editors and shells write a byte-order mark, and sometimes UTF-16.
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return tomllib.loads(data.decode("utf-16" if wide else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"not valid TOML: {error}") from None


def parse_value(text: str) -> object:
    """A value typed on the command line: TOML if it is, else a bare string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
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
        node = tomllib.loads(f"{key} = 0")
    except tomllib.TOMLDecodeError:
        node = {}
    parts = []
    while isinstance(node, dict) and node:
        [(part, node)] = node.items()
        parts.append(part)
    if not parts:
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
