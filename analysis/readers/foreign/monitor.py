"""Stable-Baselines3's Monitor files: a folder is a run, with a file for each worker."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.readers.foreign import cells, headers
from analysis.readers.foreign.delimited import read_text
from analysis.readers.foreign.logs import Log, Reading, rows_of

_COLUMNS = ("r", "l", "t")


def is_monitor(path: Path) -> bool:
    return path.name.lower().endswith("monitor.csv")


def read_monitors(paths: Sequence[Path], reading: Reading) -> Log:
    """Episodes in the order of the clock. The step is the sum of their lengths so far, as in `load_results`."""
    workers = [_read_worker(path, reading) for path in paths]
    if len(envs := {env for env, _, _ in workers if env}) > 1:
        raise InputError(f"{paths[0].parent} mixes {' and '.join(sorted(envs))}; give each run a folder")
    seen: dict[bytes, Path] = {}
    for path, (_, start, table) in zip(paths, workers, strict=True):
        if (other := seen.setdefault(np.float64(start).tobytes() + table.tobytes(), path)) != path:
            raise InputError(f"{path} is a duplicate of {other}; remove one")
    first = min(start for _, start, _ in workers)
    returns, lengths, times = np.concatenate([table + np.c_[[0, 0, start - first]] for _, start, table in workers], 1)
    order = np.lexsort((returns, lengths, times))
    rows = rows_of(np.cumsum(lengths[order]).astype(np.int64), returns[order], lengths[order])
    return Log(paths[0].parent, {"env": envs.pop()} if envs else {}, rows)


def _read_worker(path: Path, reading: Reading) -> tuple[str, float, np.ndarray]:
    """The environment, the starting time, and `[return, length, time]` of each episode."""
    text = read_text(path)
    found = text.find_header(lambda header: int(set(_COLUMNS) <= set(map(headers.key, header))))
    if found is None:
        raise InputError(f"{path}, line 2: a Monitor file has the header r,l,t, and this one has not")
    sheet = text.sheet(*found)
    if not (start := re.search(r"t_start\W+(\d+(\.\d+)?)", sheet.preamble)):
        raise InputError(f"{path}, line 1: a Monitor file starts with its t_start, and this one does not")
    env = re.search(r'env_id"+:\s*"+([^"]+)"', sheet.preamble)

    names = dict(zip(("return", "length", "step"), _COLUMNS, strict=True))
    names["return"] = reading.columns.get("return", "r")
    assigned = headers.assign(f"{path}, line {found[0] + 1}", sheet.header, names)
    columns = [assigned[role] for role in names]
    table = cells.numbers(sheet, columns, reading.decimal)
    cells.whole(sheet, columns[1], table[1])
    if (gaps := np.flatnonzero(np.isnan(table[0]) | ~np.isfinite(table[2]))).size:
        raise sheet.error(gaps[0], "the episode has no return or no time")
    # One file may log several environments, but no two episodes that agree to the microsecond.
    if (repeats := np.flatnonzero(pd.DataFrame(table.T).duplicated())).size and not reading.pool_repeats:
        raise sheet.error(repeats[0], "a duplicate of an earlier row; remove it, or give --pool-repeats to count both")
    reading.notes.extend(cells.check_ending(sheet))
    return env[1] if env and env[1] != "None" else "", float(start[1]), table
