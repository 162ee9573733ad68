"""Any frame as a table of measurements, which is read like a CSV file."""

from pathlib import Path

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.readers.foreign import limits
from analysis.readers.foreign.logs import Log, Reading
from analysis.readers.foreign.tables.delimited import Sheet
from analysis.readers.foreign.tables.tidy import read_sheet

NAME = Path("the frame")


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """With the named levels of its index as columns, as after `groupby`."""
    if frame.empty:
        raise InputError(f"{NAME} has no rows; check the filter that made it")
    if isinstance(frame.columns, pd.MultiIndex) or not frame.columns.is_unique:
        raise InputError(f"{NAME} must have one name for each column, and each name once")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def read_plain(frame: pd.DataFrame, reading: Reading) -> list[Log]:
    limits.require("columns", frame.shape[1], NAME)
    limits.require("cells", frame.size, NAME)
    cells = np.column_stack([_as_text(frame[name]) for name in frame])
    sheet = Sheet(NAME, ",", "", [str(name) for name in frame], cells, np.arange(len(frame)), False, "row")
    logs = read_sheet(sheet, {}, reading)
    if logs[0].names.keys().isdisjoint({"arm", "algo"}):
        raise InputError(f"{NAME} has no column of arms; add one, as in frame.assign(arm='mine')")
    return logs


def _as_text(column: pd.Series) -> np.ndarray:
    """`str` keeps every digit of a float."""
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # such as lists
        codes, values = pd.factorize(column.map(str))
    return np.asarray(np.array([*map(str, values.tolist()), ""], object)[codes])
