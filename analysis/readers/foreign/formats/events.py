"""TensorBoard's event files: a folder is a run."""

import importlib
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from analysis.data.digest import Columns
from analysis.errors import InputError, unknown
from analysis.readers.foreign import clocks, tools
from analysis.readers.foreign.limits import LARGEST_EVENT_FILE, require_size
from analysis.readers.foreign.logs import Log, NoReturnsError, Reading, alternatives, rows_of
from analysis.readers.foreign.tables.layout import origin_of

_RETURN_TAGS = (*tools.CLEANRL.returns, *tools.SB3.returns)
_UPDATE_TAGS = {**tools.CLEANRL.updates, **tools.SB3.updates}
_HEADER = struct.Struct("<QI")  # a record's length and the checksum of that; the data and its checksum follow

Point = tuple[int, float, str]  # step, value and file


@dataclass
class _Scalars:
    """A run's events, in the order of writing."""

    series: dict[str, list[Point]]  # of the tags that are wanted
    tags: dict[str, None] = field(default_factory=dict)  # all that were seen
    purged: dict[str, int] = field(default_factory=dict)  # by tag

    def purge(self, step: int) -> None:
        """A job that is resumed with `purge_step` takes back what was logged from that step on."""
        for tag, points in self.series.items():
            self.series[tag] = [point for point in points if point[0] < step]
            self.purged[tag] = self.purged.get(tag, 0) + len(points) - len(self.series[tag])


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


def read_events(paths: Sequence[Path], reading: Reading) -> list[Log]:
    folder = paths[0].parent
    wanted = alternatives(reading.columns["return"]) if "return" in reading.columns else _RETURN_TAGS
    scalars = _Scalars({tag: [] for tag in (*wanted, *_UPDATE_TAGS)})
    for path in sorted(paths, key=lambda path: (_start(path), path)):
        _read_into(scalars, path, reading.notes)
    if (tag := next((tag for tag in wanted if scalars.series[tag]), None)) is None:
        if not (others := sorted(scalars.tags.keys() - set(wanted))):
            raise NoReturnsError(f"{paths[0]} is empty: it has no scalars")
        problem = f"{folder}: {unknown('tag', wanted[0], others)} (--column names the tag of the returns)"
        raise NoReturnsError(problem, other_values=True)

    origin = origin_of(tag, "the events' step", tools.writers([tag]) or [tools.TENSORBOARD])
    tally = reading.tally(origin, folder, [name for name in scalars.tags if name != tag and name not in _UPDATE_TAGS])
    tally.rows["that a resumed run replaced"] += scalars.purged.get(tag, 0)
    points = np.array(scalars.series[tag], object)
    steps, returns, files = points[:, 0].astype(np.int64), points[:, 1].astype(float), points[:, 2]
    if not 0 <= steps.min() <= steps.max() < 2**53:
        raise InputError(f"{folder}: the steps of {tag!r} must lie between 0 and 2^53")
    returns, parts = np.where(np.isfinite(returns), returns, math.inf), [np.arange(len(steps))]
    if reading.runs == "restart":
        parts = clocks.restarts(steps, folder)
    elif reading.runs == "resume":
        parts = [np.flatnonzero(clocks.surviving(steps))]
        tally.rows["that a resumed run replaced"] += len(steps) - len(parts[0])
    elif not reading.pool_repeats:
        _require_one_pass(steps, files)
    if len(parts) > 1:
        return [
            Log(folder, {"seed": str(at)}, rows_of(steps[part], returns[part]), origin) for at, part in enumerate(parts)
        ]
    return [Log(folder, {}, rows_of(steps[parts[0]], returns[parts[0]]), origin, updates=_updates(scalars))]


def _require_one_pass(steps: np.ndarray, files: np.ndarray) -> None:
    mend = f"{clocks.ADVICE}; if these are the workers of one run, give --pool-repeats"
    spans = sorted((own.min(), own.max(), path) for path in set(files) for own in [steps[files == path]])
    for (_, end, earlier), (start, _, later) in itertools.pairwise(spans):
        if start < end:
            raise InputError(f"{later} repeats steps of {earlier}. {mend}")
    if clocks.ends_twice(steps):
        raise InputError(f"{files[0]}: the step goes back. {mend}")


def _updates(scalars: _Scalars) -> Columns:
    by_step: dict[int, dict[str, float]] = {}
    for tag, name in _UPDATE_TAGS.items():
        for step, value, _ in scalars.series[tag]:
            by_step.setdefault(step, {})[name] = value
    ordered = sorted(by_step)
    updates = {"step": np.array(ordered, np.int64)}
    for name in sorted({name for row in by_step.values() for name in row}):
        updates[name] = np.array([by_step[step].get(name, math.nan) for step in ordered])
    return updates


def _start(path: Path) -> float:
    """When the file was begun. Its name says so only to the second."""
    for _, record, _ in _records(path, _checksum(), []):
        event = _parsed(_tensorboard("compat.proto.event_pb2").Event, record)
        return 0.0 if event is None else float(event.wall_time)
    return 0.0


def _read_into(scalars: _Scalars, path: Path, notes: list[str]) -> None:
    checksum, as_array = _checksum(), _tensorboard("util.tensor_util").make_ndarray
    messages = _tensorboard("compat.proto.event_pb2")
    name, needles = str(path), [tag.encode() for tag in scalars.series]
    for number, record, expected in _records(path, checksum, notes):
        if len(record) > 2**16:  # an image or a video
            continue
        event = _parsed(messages.Event, record)
        purges = event is not None and event.session_log.status == messages.SessionLog.START
        # Checksums are computed in Python, so they are kept for the records that matter.
        matters = purges or any(needle in record for needle in needles)
        if event is None or (matters and checksum(record) != expected):
            raise InputError(f"{path}, record {number}: the file is damaged")
        if purges:
            scalars.purge(event.step)
        for value in event.summary.value:
            if value.HasField("simple_value"):
                scalar = value.simple_value
            elif not value.HasField("tensor") or (value.tag in scalars.tags and value.tag not in scalars.series):
                continue
            elif not matters and checksum(record) != expected:
                raise InputError(f"{path}, record {number}: the file is damaged")
            elif (array := as_array(value.tensor)).size == 1 and array.dtype.kind in "fiu":
                scalar = array.item()
            else:
                continue
            scalars.tags[value.tag] = None
            if value.tag in scalars.series:
                scalars.series[value.tag].append((event.step, scalar, name))


def _parsed(event_type: Any, record: bytes) -> Any:
    """None if it is no event."""
    try:
        return event_type.FromString(record)
    except importlib.import_module("google.protobuf.message").DecodeError:
        return None


def _checksum() -> Any:
    return _tensorboard("compat.tensorflow_stub.pywrap_tensorflow").masked_crc32c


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
