"""TensorBoard's event files: a folder is a run."""

import importlib
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from analysis.errors import InputError, unknown
from analysis.readers.foreign.delimited import require_size
from analysis.readers.foreign.logs import Log, Reading, rows_of

LARGEST_EVENT_FILE = 2**30  # these are streamed, and may hold videos
_RETURN_TAGS = ("charts/episodic_return", "rollout/ep_rew_mean")  # CleanRL's and Stable-Baselines3's
_UPDATE_TAGS = {
    "losses/policy_loss": "policy_loss",
    "losses/value_loss": "value_loss",
    "losses/entropy": "entropy",
    "train/loss": "loss",
    "train/policy_loss": "policy_loss",
    "train/policy_gradient_loss": "policy_loss",
    "train/value_loss": "value_loss",
}
_HEADER = struct.Struct("<QI")  # a record's length and the checksum of that; the data and its checksum follow

Series = dict[str, list[tuple[int, float]]]  # by tag: step and value


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


def read_events(paths: Sequence[Path], reading: Reading) -> Log:
    folder = paths[0].parent
    wanted = (reading.columns["return"],) if "return" in reading.columns else _RETURN_TAGS
    files = {path: _scalars(path, (*wanted, *_UPDATE_TAGS), reading.notes) for path in paths}
    tag = next((tag for tag in wanted if any(tag in series for series in files.values())), None)
    if tag is None:
        tags = sorted({tag for path in paths for tag in _scalars(path, None, [])})
        if not tags:
            raise InputError(f"{paths[0]} is empty: it has no scalars")
        raise InputError(f"{folder}: {unknown('tag', wanted[0], tags)} (--column names the tag of the returns)")

    spans = sorted((min(series[tag])[0], max(series[tag])[0], path) for path, series in files.items() if tag in series)
    for (_, end, earlier), (start, _, later) in itertools.pairwise(spans):
        if start < end and not reading.pool_repeats:
            raise InputError(f"{later} repeats steps of {earlier}; give each run a folder, or give --pool-repeats")
    steps, returns = np.array([pair for series in files.values() for pair in series.get(tag, ())]).T
    rows = rows_of(steps.astype(np.int64), np.where(np.isfinite(returns), returns, math.inf))

    by_step: dict[int, dict[str, float]] = {}
    for series in files.values():
        for name in series.keys() & _UPDATE_TAGS.keys():
            for step, value in series[name]:
                by_step.setdefault(step, {})[_UPDATE_TAGS[name]] = value
    ordered = sorted(by_step)
    updates = {"step": np.array(ordered, np.int64)}
    for name in sorted({name for row in by_step.values() for name in row}):
        updates[name] = np.array([by_step[step].get(name, math.nan) for step in ordered])
    return Log(folder, {}, rows, updates=updates)


def _scalars(path: Path, tags: Sequence[str] | None, notes: list[str]) -> Series:
    event_type = _tensorboard("compat.proto.event_pb2").Event
    checksum = _tensorboard("compat.tensorflow_stub.pywrap_tensorflow").masked_crc32c
    as_array = _tensorboard("util.tensor_util").make_ndarray
    needles = None if tags is None else [tag.encode() for tag in tags]
    series: Series = {}
    for number, record, expected in _records(path, checksum, notes):
        # Checksums are computed in Python, so they are kept for the records that matter.
        if len(record) > 2**16 or (needles and not any(needle in record for needle in needles)):
            continue
        if checksum(record) != expected:
            raise InputError(f"{path}, record {number}: the file is damaged")
        event = event_type.FromString(record)
        for value in event.summary.value:
            if tags is not None and value.tag not in tags:
                continue
            if value.HasField("simple_value"):
                series.setdefault(value.tag, []).append((event.step, value.simple_value))
            elif value.HasField("tensor") and (array := as_array(value.tensor)).size == 1 and array.dtype.kind == "f":
                series.setdefault(value.tag, []).append((event.step, array.item()))
    return series


def _records(path: Path, checksum: Any, notes: list[str]) -> Iterator[tuple[int, bytes, int]]:
    """TensorBoard's own loader takes a damaged or cut-off record for the end of the file, and says nothing."""
    require_size(path, LARGEST_EVENT_FILE)
    number, checked = 0, set()
    with path.open("rb") as file:
        while header := file.read(_HEADER.size):
            number += 1
            if len(header) == _HEADER.size:
                length, expected = _HEADER.unpack(header)
                if header not in checked and checksum(header[:8]) != expected:
                    raise InputError(f"{path}, record {number}: the file is damaged, or is no event file")
                checked.add(header)
                if len(data := file.read(min(length, LARGEST_EVENT_FILE) + 4)) == length + 4:
                    yield number, data[:-4], int.from_bytes(data[-4:], "little")
                    continue
            notes.append(f"{path}, record {number} is cut off; only the records before it are read")


def _tensorboard(module: str) -> Any:
    try:
        return importlib.import_module(f"tensorboard.{module}")
    except ImportError:
        raise InputError('reading event files needs TensorBoard: pip install ".[tensorboard]" in a clone') from None
