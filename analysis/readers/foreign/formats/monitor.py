"""Stable-Baselines3's Monitor files: a folder is a run, with a file for each worker."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis.data.results import STEPS
from analysis.errors import InputError
from analysis.readers.foreign.logs import FRAMES, Log, NoReturnsError, Reading, rows_of
from analysis.readers.foreign.tables import cells, headers, rows
from analysis.readers.foreign.tables.delimited import Sheet, Text, read_text, split
from analysis.readers.foreign.tables.layout import origin_of
from analysis.readers.foreign.tools import SB3

_COLUMNS = ("r", "l", "t")


class _Worker(NamedTuple):
    env: str
    start: float | None  # the time of day from which `t` counts
    table: np.ndarray  # `[return, length, time]` of each episode
    launches: np.ndarray  # for each episode, how often the job had been resumed
    score: str
    unused: Sequence[str]


def is_monitor(path: Path) -> bool:
    return path.name.lower().endswith("monitor.csv")


def read_monitors(paths: Sequence[Path], names: Mapping[str, str], reading: Reading) -> list[Log]:
    """Episodes in the order of the clock. The step is the sum of their lengths so far, as in `load_results`."""
    workers, empty, folder = {}, [], paths[0].parent
    for path in paths:
        try:
            workers[path] = _read_worker(path, reading)
        except NoReturnsError as error:
            empty.append(error)
    if empty:
        raise InputError(f"{empty[0]}, although other workers have; restore or remove it") if workers else empty[0]
    _require_one_run(workers)
    first = min(worker.start or 0 for worker in workers.values())
    tables = [worker.table + np.c_[[0, 0, (worker.start or 0) - first]] for worker in workers.values()]
    returns, lengths, times = np.concatenate(tables, 1)
    launches = np.concatenate([worker.launches for worker in workers.values()])
    if launches.any() and not reading.runs:
        reading.note_once(
            "Where `t` starts again, the job is taken to be resumed (--runs restart makes a new run of it).",
            f"See {folder}",
        )
    order = np.lexsort((returns, lengths, times, launches))

    env = max(worker.env for worker in workers.values())
    # make_atari_env puts the Monitor inside the wrapper that repeats each action.
    clock, unit, game = "the sum of the lengths 'l'", STEPS, env or names.get("env", "")
    if "noframeskip" in game.lower() or game.startswith("ALE/"):
        if reading.frame_skip:
            clock, unit = f"{clock}, divided by {reading.frame_skip}", FRAMES
        elif game.startswith("ALE/"):
            clock += ", which are not agent steps if a wrapper skips frames (--frame-skip divides them)"
        else:
            clock, unit = f"{clock}, which are frames (--frame-skip 4 makes agent steps of them)", FRAMES
    origin = origin_of(workers[paths[0]].score, clock, [SB3])._replace(tool=f"{SB3.name} Monitor")
    reading.tally(origin, folder, workers[paths[0]].unused)
    parts = [order[launches[order] == at] for at in np.unique(launches)] if reading.runs == "restart" else [order]
    logs = []
    for number, part in enumerate(parts):
        own = ({"env": env} if env else {}) | ({"seed": str(number)} if len(parts) > 1 else {})
        episodes = rows_of(np.cumsum(lengths[part]).astype(np.int64), returns[part], lengths[part])
        logs.append(Log(folder, own, episodes, origin, unit))
    return logs


def _require_one_run(workers: Mapping[Path, _Worker]) -> None:
    seen: dict[bytes, Path] = {}
    envs = sorted({worker.env for worker in workers.values() if worker.env})
    for path, worker in workers.items():
        if len(envs) > 1:
            raise InputError(f"{path.parent} mixes {' and '.join(envs)}; give each run a folder")
        if worker.start is None and any(other.start is not None for other in workers.values()):
            raise InputError(
                f"{path}, line 1: a Monitor file starts with its t_start, and this one does not, so it cannot be "
                'merged with the others; add a line such as #{"t_start": 1700000000}'
            )
        if (other := seen.setdefault(repr(worker.start).encode() + worker.table.tobytes(), path)) != path:
            raise InputError(f"{path} is a duplicate of {other}; remove one")
        if worker.table[1].sum() >= 2**53 / len(workers):
            raise InputError(f"{path}: the lengths add up to more than the limit of 2^53 steps")


def _read_worker(path: Path, reading: Reading) -> _Worker:
    sheet = _sheet(read_text(path), reading)
    names = dict(zip(("return", "length", "step"), _COLUMNS, strict=True))
    names["return"] = reading.columns.get("return", "r")
    assigned = headers.assign(path, sheet.header, names)
    columns = [assigned[role] for role in names]
    sheet = rows.without_summaries(sheet, {"step": columns[2]}, columns[:2], reading)
    table = cells.numbers(sheet, columns, reading.decimal)
    cells.whole(sheet, columns[1], table[1])
    if (gaps := np.flatnonzero(np.isnan(table[0]) | ~np.isfinite(table[2]))).size:
        raise sheet.error(gaps[0], "the episode has no return or no time")
    # One file may log several environments, but no two episodes that agree to the microsecond.
    if (repeats := np.flatnonzero(pd.DataFrame(table.T).duplicated())).size and not reading.pool_repeats:
        raise sheet.error(repeats[0], "a duplicate of an earlier row; remove it, or give --pool-repeats to count both")
    reading.notes.extend(cells.check_ending(sheet))

    # A resumed job appends to the file, and counts `t` from its own start. A sorted file goes back all the time.
    falls = np.append(False, np.diff(table[2]) < 0)
    if falls.sum() > max(1, len(falls) // 5) and not reading.runs:
        reading.note_once(
            "Rows that are not in the order of `t` are sorted by it (--runs resume keeps their order).", f"See {path}"
        )
        falls[:] = False
    start = re.search(r"t_start\W+(\d{1,20}(\.\d+)?)", sheet.preamble)
    env = re.search(r'env_id"+:\s*"+([^"]+)"', sheet.preamble)
    return _Worker(
        env[1] if env and env[1] != "None" else "",
        float(start[1]) if start else None,
        table,
        falls.cumsum(),
        sheet.header[columns[0]].strip(),
        [name.strip() for column, name in enumerate(sheet.header) if column not in columns],
    )


def _sheet(text: Text, reading: Reading) -> Sheet:
    if found := text.find_header(lambda header: int(set(_COLUMNS) <= set(map(headers.key, header)))):
        return text.sheet(*found)
    # With override_existing=False, a Monitor writes no header even to a new file.
    start, line = next(((at, line) for at, line in enumerate(text.head()) if line.strip()[:1] not in "#"), (0, ""))
    if not line:
        raise NoReturnsError(f"{text.path}, line 1: the file has no rows")
    first = split(line, ",")
    if len(first) < len(_COLUMNS) or not all(map(cells.is_number, first[: len(_COLUMNS)])):
        raise InputError(
            f"{text.path}, line {start + 1}: a Monitor file has the header r,l,t; add it, or rename the file"
        )
    reading.note_once("A Monitor file with no header is read as r, l, t: return, length and time.", f"See {text.path}")
    return text.sheet(start, ",", [*_COLUMNS, *(f"column {at + 1}" for at in range(len(_COLUMNS), len(first)))])
