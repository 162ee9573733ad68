"""Finding other tools' logs in a source, and naming their runs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from analysis.errors import InputError
from analysis.readers.foreign import delimited, events, monitor, paths
from analysis.readers.foreign.logs import Log, Reading
from analysis.readers.foreign.tabular import read_table

WRITTEN = ".files.json"  # in a report: the list of its files
LARGEST_TOTAL = 2 * 2**30
_EXAMPLE = "--pattern '{arm}/{env}.csv'"


def read_logs(source: Path, pattern: paths.Pattern | None, reading: Reading, skip: Sequence[Path]) -> list[Log]:
    """A file is read whatever its name. In a folder, the files in `skip` are not logs."""
    root = source if source.is_dir() else source.parent
    files = _files_in(source, pattern, skip, reading.notes) if source.is_dir() else [source]
    if pattern:
        chosen = {path: names for path in files if (names := _names(path, root, pattern, reading.notes)) is not None}
        if not chosen:
            example = files[0].relative_to(root).as_posix()
            raise InputError(f"no file in {source} matches --pattern {pattern.text!r}; it has files such as {example}")
    else:
        chosen = {path: {} for path in list(filter(_is_worker, files)) or files}  # not the progress.csv beside them
    if others := [path for path in files if path not in chosen]:
        why = "do not match the pattern" if pattern else "lie beside Monitor or event files"
        reading.notes.append(f"Not read: {len(others)} of the files, which {why}, such as {others[0]}")
    _require_sizes(source, list(chosen))

    logs, workers = [], dict[tuple[Path, tuple[tuple[str, str], ...]], list[Path]]()
    for path, names in chosen.items():
        if _is_worker(path):
            workers.setdefault((path.parent, tuple(names.items())), []).append(path)
        else:
            logs += [_with_arm(log, alone=path == source) for log in read_table(path, names, reading)]
    for (folder, given), group in workers.items():
        # A folder with both has the episodes in its Monitor files, and only their averages in its events.
        monitors = list(filter(monitor.is_monitor, group))
        log = monitor.read_monitors(monitors, reading) if monitors else events.read_events(group, reading)
        names = dict(given) if pattern else _guess(folder, root, log.names.get("env"), reading.notes)
        logs.append(_with_arm(replace(log, names={**log.names, **names}), alone=False))
    return logs


def _files_in(source: Path, pattern: paths.Pattern | None, skip: Sequence[Path], notes: list[str]) -> list[Path]:
    suffixes = {".csv", ".tsv", PurePosixPath(pattern.text).suffix.lower() if pattern else ""} - {""}
    files, ours, seen = [], [], set()
    for parent, folders, names in os.walk(source, onerror=_unreadable, followlinks=True):
        is_report = WRITTEN in names or {"index.html", "summary.csv"} <= set(names)
        if is_results := bool({"study.json", "pack.json"} & set(names)):
            ours.append(parent)
        if is_report or is_results or (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        listed = sorted(Path(parent, name) for name in names if not name.startswith((".", "~$")))
        files += [path for path in listed if path.suffix.lower() in suffixes or events.is_event_file(path)]
    if not (files := [path for path in files if path.resolve() not in skip]):
        mend = f"did you mean {ours[0]}?" if ours else "it has no study.json, and no CSV, Monitor or event file"
        raise InputError(f"{source} is not a results folder; {mend}")
    notes.extend(f"Not read: {folder}, which can be given as a source of its own" for folder in ours)
    return files


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}")


def _is_worker(path: Path) -> bool:
    return monitor.is_monitor(path) or events.is_event_file(path)


def _names(path: Path, root: Path, pattern: paths.Pattern, notes: list[str]) -> dict[str, str] | None:
    """None if the pattern matches neither the file nor, for a worker's file, its folder."""
    relative = PurePosixPath(path.relative_to(root).as_posix())
    match = pattern.match(relative) or (pattern.match(relative.parent) if _is_worker(path) else None)
    if match and match[1]:
        _note_once(notes, "The pattern can split some paths in several ways.", relative, match[0])
    return match[0] if match else None


def _guess(folder: Path, root: Path, env: str | None, notes: list[str]) -> dict[str, str]:
    relative = PurePosixPath(folder.relative_to(root).as_posix())
    whole = PurePosixPath(root.resolve().name, relative)
    names = paths.guess(relative, env)
    if names["arm"] == "unnamed":  # the source is itself one run, or one arm
        names = paths.guess(whole, env)
    _note_once(notes, "Without --pattern, runs are named after their folders.", whole, names)
    return names


def _note_once(notes: list[str], opening: str, path: PurePosixPath, names: dict[str, str]) -> None:
    if not any(note.startswith(opening) for note in notes):
        notes.append(f"{opening} {path} is read as " + ", ".join(f"{role} {name}" for role, name in names.items()))


def _with_arm(log: Log, alone: bool) -> Log:
    """A file that was given by name is an arm. In a folder, its name might as well be a seed or an environment."""
    if {"arm", "algo"} & set(log.names):
        return log
    if not alone:
        raise InputError(f"{log.path} does not name its arm; say how the paths do, as in {_EXAMPLE}")
    return replace(log, names={**log.names, "arm": log.path.stem})


def _require_sizes(source: Path, files: Sequence[Path]) -> None:
    """Before any is read, so that a refusal is quick."""
    for path in filter(events.is_event_file, files):
        delimited.require_size(path, events.LARGEST_EVENT_FILE)
    if (total := sum(delimited.require_size(path) for path in files if not events.is_event_file(path))) > LARGEST_TOTAL:
        limit = f"above the limit of {LARGEST_TOTAL // 2**30} GB"
        raise InputError(f"the logs in {source} have {total / 2**30:.1f} GB, {limit}; report on a part at a time")
