"""The lines of a run's CSVs, made many at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Ends(NamedTuple):
    """Episodes of a cohort, in order of time. Each array has a row for each."""

    runs: np.ndarray
    envs: np.ndarray
    steps: np.ndarray  # the run's agent steps, over all its environments, when the episode ended
    scores: np.ndarray
    lengths: np.ndarray
    info: np.ndarray  # `[episodes, keys]`, at the last step


class Updates(NamedTuple):
    """Rows of one run's updates.csv."""

    steps: Sequence[int]
    names: Sequence[str]
    values: np.ndarray  # `[steps, names]`


def update_lines(updates: Updates) -> bytes:
    """Six significant digits, and an empty cell for NaN."""
    cells = b",%.6g" * len(updates.names) + b"\n"
    template = b"".join([b"%d%b" % (step, cells) for step in updates.steps])
    return (template % tuple(updates.values.ravel().tolist())).replace(b"nan", b"")


def episode_lines(ends: Ends, places: Sequence[int | None]) -> np.ndarray:
    """A record for each episode, for `text`. `places` are the columns of `info` to write; None is left empty."""
    columns = [
        _cells(ends.steps, str),
        _cells(ends.scores, ",{!r}".format),
        _cells(ends.lengths, ",{}".format),
        *(np.array(b",") if at is None else _cells(ends.info[:, at], _optional) for at in places),
        np.array(b"\n"),
    ]
    lines = np.empty(len(ends.steps), [("", column.dtype) for column in columns])
    for name, column in zip(lines.dtype.names or (), columns, strict=True):
        lines[name] = column
    return lines.view(f"V{lines.itemsize}")


def text(lines: np.ndarray) -> bytes:
    return lines.tobytes().translate(None, b"\0")  # which pad each cell to its column's width


def _cells(values: np.ndarray, write: Callable[[Any], str]) -> np.ndarray:
    """Each distinct value is written only once. They are told apart by their bits, since -0.0 equals 0.0."""
    codes, distinct = pd.factorize(values.view(np.int64))
    cells: np.ndarray = np.array(list(map(write, distinct.view(values.dtype).tolist())), np.bytes_).take(codes)
    return cells


def _optional(value: float) -> str:
    return "," if math.isnan(value) else f",{value!r}"
