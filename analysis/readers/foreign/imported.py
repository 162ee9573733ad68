"""Finding other tools' logs in a source, and naming their runs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from analysis.errors import InputError
from analysis.readers.foreign import limits, paths, tools
from analysis.readers.foreign.assembly import identity, require_few
from analysis.readers.foreign.formats import evaluations, events, monitor
from analysis.readers.foreign.logs import Leftover, Log, NoReturnsError, Reading
from analysis.readers.foreign.tables import records
from analysis.readers.foreign.tables.tidy import read_table
from analysis.readers.foreign.tools import TOOLS, Tool
from analysis.writing import WRITTEN

_TABLES = (".csv", ".tsv")
_TOOLS_FILES = [(tool, name) for tool in TOOLS for name in tool.files]


@dataclass(frozen=True)
class _Find:
    """Files that are read together: one table, or the workers' files of one run."""

    files: Sequence[Path]
    names: Mapping[str, str]  # from the pattern
    tool: Tool | None = None  # if they are one run's, in its folder


def read_logs(source: Path, pattern: paths.Pattern | None, reading: Reading, skip: Sequence[Path]) -> list[Log]:
    """A file is read whatever its name. In a folder, the files in `skip` are not logs."""
    root = source if source.is_dir() else source.parent
    files = _files_in(source, pattern, skip, reading.notes) if source.is_dir() else [source]
    limits.require("runs", len({path.parent for path in files}), source)
    finds = list(_choose(files, root, pattern, reading))
    if not finds and pattern:
        example = _relative(files[0], root)
        raise InputError(f"no file in {source} matches --pattern {pattern.text!r}; it has files such as {example}")
    chosen = {path for find in finds for path in find.files}
    if others := [path for path in files if path not in chosen]:
        why = "do not match the pattern, or repeat a run" if pattern else "lie beside the logs that were read"
        reading.notes.append(f"Not read: {len(others)} of the files, which {why}, such as {others[0]}")
        reading.unread.extend(others)
    _require_sizes(source, [path for find in finds for path in find.files])
    require_few([find.names for find in finds], source)

    logs, owners = [], dict[object, Path]()
    for find in finds:
        for log in _read(find, root, bool(pattern), find.files[0] == source, reading):
            if log.names.keys().isdisjoint({"arm", "algo"}):
                problem = f"{log.path} does not name its arm; say how the paths do"
            elif not find.tool and not log.settings and owners.setdefault(identity(log.names), log.path) != log.path:
                family, arm, seed = identity(log.names)
                which = f"{family}, arm {arm}, seed {seed}"
                problem = (
                    f"{owners[family, arm, seed]} and {log.path} both hold {which}; remove one, or tell them apart"
                )
            else:
                logs.append(log)
                continue
            listed = [_relative(each.files[0], root) for each in [find, *finds]]
            raise InputError(f"{problem}, as in {paths.suggest(listed, log.names.keys() - find.names.keys())}")
    return logs


def _choose(files: Sequence[Path], root: Path, pattern: paths.Pattern | None, reading: Reading) -> Iterator[_Find]:
    """A tool may log one run in several forms, side by side. The fullest is read."""
    runs: dict[tuple[Path, tuple[tuple[str, str], ...]], list[tuple[int, Tool, Path]]] = {}
    tables = []
    for path in files:
        form = _form(path)
        names = _names(path, root, pattern, bool(form), reading) if pattern else {}
        if names is not None and form:
            runs.setdefault((path.parent, tuple(names.items())), []).append((*form, path))
        elif names is not None:
            tables.append(_Find([path], names))
    # Without a pattern, a table of scores is not given up for an archive or a JSON file that lies near it.
    usual = any(rank in (0, 2) or path.suffix in _TABLES for forms in runs.values() for rank, _, path in forms)
    if not pattern and tables and not usual:
        runs = {}
    for (_, given), forms in runs.items():
        best, tool, _ = min(forms, key=lambda form: form[0])
        yield _Find([path for rank, _, path in forms if rank == best], dict(given), tool)
    if pattern or not runs:
        yield from tables


def _form(path: Path) -> tuple[int, Tool] | None:
    """If a file is the log in a run's folder: its rank among such logs, and its tool."""
    if monitor.is_monitor(path):
        return 0, tools.SB3  # it has the episodes, of which the others have averages
    if events.is_event_file(path):
        return 2, tools.CLEANRL
    if path.name == evaluations.NAME:
        return 4, tools.SB3
    for tool, name in _TOOLS_FILES:
        if name == path.name and _mentions(path, tool.clocks):
            return 1 if name == tools.RLLIB.files[0] else 3, tool  # RLlib's events may count iterations
    return None


def _mentions(path: Path, names: Sequence[str]) -> bool:
    """An empty file might have done so, had its run gone on."""
    limits.require_size(path)
    try:
        with path.open("rb") as file:
            head = file.read(2**20)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    return not head or any(name.encode() in head for name in names)


def _read(find: _Find, root: Path, patterned: bool, alone: bool, reading: Reading) -> list[Log]:
    path, names = find.files[0], dict(find.names)
    try:
        if monitor.is_monitor(path):
            logs = monitor.read_monitors(find.files, names, reading)
        elif events.is_event_file(path):
            logs = events.read_events(find.files, reading)
        elif evaluations.is_archive(path):
            logs = [evaluations.read_evaluations(path, names, reading)]
        else:
            logs = read_table(path, names, reading)
    except NoReturnsError as error:
        if find.tool and not patterned:
            names = _guess(path, root, None, find.tool)[1]
        if alone or names.keys().isdisjoint({"arm", "algo"}) or not (find.tool or "seed" in names):
            raise
        reading.leftovers.append(Leftover(names, error))
        return []

    named = []
    for log in logs:
        own = dict(log.names)
        if find.tool and not patterned and "arm" not in own:
            folder, names = _guess(path, root, own.get("env"), find.tool)
            reading.note_once("Without --pattern, runs are named after their folders.", paths.read_as(folder, names))
        elif alone and own.keys().isdisjoint({"arm", "algo"}):
            # In a folder, a file's name might as well be a seed or an environment.
            names = {"arm": path.stem} | names
        if log.path != path or (find.tool and not patterned):  # the reader did not know the path's names
            parts = f"-{int(own['seed']) + 1}" if len(logs) > 1 and reading.runs == "restart" else ""
            own |= {role: name + parts * (role == "seed") for role, name in names.items()}
        named.append(replace(log, names=names | own))
    return named


def _files_in(source: Path, pattern: paths.Pattern | None, skip: Sequence[Path], notes: list[str]) -> list[Path]:
    suffixes = {*_TABLES, PurePosixPath(pattern.text).suffix.lower() if pattern else ""} - {""}
    beside = tuple(ending for tool in TOOLS for ending in tool.beside)
    found, ours, seen = [], [], set()
    for parent, folders, names in os.walk(source, onerror=_unreadable, followlinks=True):
        is_report = WRITTEN in names or {"index.html", "summary.csv"} <= set(names)
        if is_results := bool({"study.json", "pack.json"} & set(names)):
            ours.append(parent)
        if is_report or is_results or (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += sorted(Path(parent, name) for name in names if not name.startswith((".", "~$")))
    found = [path for path in found if not path.name.endswith(beside) and (not skip or path.resolve() not in skip)]
    # Most JSON files are no logs, so they are tried only where there is nothing else.
    files = [path for path in found if path.suffix.lower() in suffixes or _form(path)]
    if not (files := files or [path for path in found if path.suffix.lower() in records.SUFFIXES and not ours]):
        mend = f"did you mean {ours[0]}?" if ours else "it has no study.json, and no log of a kind that is known"
        raise InputError(f"{source} is not a results folder; {mend}")
    notes.extend(f"Not read: {folder}, which can be given as a source of its own" for folder in ours)
    return files


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}")


def _relative(path: Path, root: Path) -> PurePosixPath:
    return PurePosixPath(path.relative_to(root).as_posix())


def _names(path: Path, root: Path, pattern: paths.Pattern, of_run: bool, reading: Reading) -> dict[str, str] | None:
    """None if the pattern matches neither the file nor, for the log in a run's folder, that folder."""
    relative = _relative(path, root)
    match = pattern.match(relative) or (pattern.match(relative.parent) if of_run else None)
    if match and match[1]:
        reading.note_once("The pattern can split some paths in several ways.", paths.read_as(relative, match[0]))
    return match[0] if match else None


def _guess(path: Path, root: Path, env: str | None, tool: Tool) -> tuple[PurePosixPath, dict[str, str]]:
    relative = _relative(path.parent, root)
    whole = PurePosixPath(root.resolve().name, relative)
    tool = tools.CLEANRL if monitor.is_monitor(path) else tool  # a Monitor file names its own environment
    names = paths.guess(relative, env, tool)
    if names["arm"] == "unnamed":  # the source is itself one run, or one arm
        names = paths.guess(whole, env, tool)
    return whole, names


def _require_sizes(source: Path, files: Sequence[Path]) -> None:
    """Before any is read, so that a refusal is quick."""
    for path in filter(events.is_event_file, files):
        limits.require_size(path, limits.LARGEST_EVENT_FILE)
    total = sum(limits.require_size(path) for path in files if not events.is_event_file(path))
    if total > limits.LARGEST_TOTAL:
        limit = f"above the limit of {limits.LARGEST_TOTAL // 2**30} GB"
        raise InputError(f"the logs in {source} have {total / 2**30:.1f} GB, {limit}; report on a part at a time")
