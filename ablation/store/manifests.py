"""The JSON files of a results folder: study.json, random.json and run.json."""

import errno
import glob
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablation.errors import InputError

FORMAT = 1
FINISHED = ("done", "diverged")  # statuses that are results, and are never trained again
GROUP = ("env", "algo", "arm", "point")  # what a run shares with the other seeds of its arm
IDENTITY = (*GROUP, "seed")

Manifest = dict[str, Any]

_REQUIRED = {
    "study.json": ("baseline", "groups"),
    "random.json": ("env", "mean"),
    "run.json": (*IDENTITY, "status", "steps", "settings"),
}


def replace_file(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Write so that a reader, or a crash, finds the old content or the new and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def remove_drafts(folder: Path) -> None:
    """Those that a killed process was writing."""
    for draft in folder.glob(".*.draft"):
        draft.unlink()


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write(path: Path, manifest: Mapping[str, Any], *, durable: bool = True) -> None:
    text = json.dumps({"format": FORMAT, **manifest}, indent=2, ensure_ascii=False, allow_nan=False)
    replace_file(path, f"{text}\n".encode(), durable=durable)


def read(path: Path) -> Manifest:
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}); restore it, or move its folder away") from None
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise InputError(f"{path} was not written by ablate")
    if manifest["format"] > FORMAT:
        raise InputError(f"{path} is in format {manifest['format']}, newer than this ablate's {FORMAT}; upgrade")
    if missing := [key for key in _REQUIRED[path.name] if key not in manifest]:
        raise InputError(f"{path} has no {missing[0]!r}; restore it, or move its folder away")
    return manifest


def read_run(folder: Path) -> Manifest | None:
    """None if the run has not begun."""
    path = folder / "run.json"
    if not path.exists():
        return None
    with suppress(OSError):
        # A power cut can empty an unfinished run's manifest, which is not synced. A result's always is.
        if not path.read_bytes().strip(b"\0") and not (folder / "agent.safetensors").exists():
            return None
    return read(path)


def read_runs(root: Path) -> dict[Path, Manifest]:
    """Every run's manifest, by its folder."""
    # Path.glob raises if a folder goes while it looks, as one of the report's may.
    paths = [root / name for depth in (3, 4) for name in glob.glob("*/" * depth + "seed-*/run.json", root_dir=root)]  # noqa: PTH207
    return {path.parent: manifest for path in sorted(paths) if (manifest := read_run(path.parent))}
