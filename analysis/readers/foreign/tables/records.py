"""JSON as a sheet: a record on each line, a list of records, or a list for each column."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from analysis.errors import InputError
from analysis.readers.foreign import limits
from analysis.readers.foreign.logs import NoReturnsError
from analysis.readers.foreign.tables.delimited import Sheet, Text
from analysis.readers.foreign.tools import TENSORBOARD

SUFFIXES = (".json", ".jsonl", ".ndjson")
# Numbers stay text, like any other sheet's.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_NEXT = re.compile(r"\S")
_TIME_OF_DAY = re.compile(r"\d{10}(\.\d*)?")
_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def is_json(text: Text) -> bool:
    return text.path.suffix.lower() in SUFFIXES or bool(_START.match(text.content))


def json_sheet(text: Text, notes: list[str]) -> Sheet:
    """Nested names are joined by a slash, as RLlib does in its CSV files. Lists within a record are left out."""
    values, place = _values(text, notes), "line"
    first = [value for _, value in zip(range(2), values, strict=False)]
    if len(first) == 1 and (listed := _listed(text.path, first[0][1])) is not None:
        first, place = list(enumerate(listed, 1)), "record"
    columns: dict[str, int] = {}
    lines, rows = [], []
    for numbered in (first, values):
        for line, record in numbered:
            if not isinstance(record, dict):
                raise InputError(f'{text.path}, {place} {line}: expected a record such as {{"step": 1, "return": 2}}')
            rows.append({columns.setdefault(name, len(columns)): cell for name, cell in _flat(text.path, record)})
            lines.append(line)
            limits.require("columns", len(columns), text.path, "keep only the keys that matter")
            limits.require("cells", len(columns) * len(rows), text.path, "keep only the keys that matter")
    if not rows:
        raise NoReturnsError(f"{text.path}, line 1: the file has no record")
    cells = np.full((len(rows), len(columns)), "", object)
    for cells_of_row, row in zip(cells, rows, strict=True):
        cells_of_row[list(row)] = list(row.values())
    return Sheet(text.path, ",", "", list(columns), cells, np.array(lines), False, place)


def _values(text: Text, notes: list[str]) -> Iterator[tuple[int, Any]]:
    """Each value at the top of the file, with the line on which it starts."""
    content, start, end, line = text.content, 0, 0, 1
    while found := _NEXT.search(content, end):
        line, start = line + content.count("\n", start, found.start()), found.start()
        try:
            value, end = _DECODER.raw_decode(content, start)
        except RecursionError:
            raise _too_deep(text.path) from None
        except json.JSONDecodeError as error:
            if line > 1 and end and not re.search(r"[\r\n]", content[start:]):
                notes.append(f"{text.path}, line {line} is cut off; only the lines before it are read")
                return
            raise InputError(
                f"{text.path}, line {error.lineno}: this is not JSON, or is cut off ({error.msg})"
            ) from None
        yield line, value


def _listed(path: Path, value: Any) -> Sequence[Any] | None:
    """The records in a file's only value, or None if that is itself a record."""
    if isinstance(value, list):
        downloaded = all(map(_is_tensorboard_point, value))
        return [dict(zip(TENSORBOARD.signature, row, strict=True)) for row in value] if downloaded else value
    if not isinstance(value, dict) or not value or not all(isinstance(column, list) for column in value.values()):
        return None
    if len({len(column) for column in value.values()}) > 1:
        raise InputError(f"{path}: its lists are not equally long, so they are not the columns of one table")
    return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]


def _is_tensorboard_point(row: Any) -> bool:
    """Its JSON download has lists of the time of day, the step and the value."""
    return isinstance(row, list) and len(row) == 3 and isinstance(row[0], str) and bool(_TIME_OF_DAY.fullmatch(row[0]))


def _flat(path: Path, record: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, str]]:
    if depth > limits.MOST["levels of nesting"]:
        raise _too_deep(path)
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(path, value, f"{prefix}{name}/", depth + 1)
        elif not isinstance(value, list):
            yield prefix + name, "" if value is None else str(value).encode(errors="replace").decode()


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path} is nested deeper than the limit of {limits.MOST['levels of nesting']} levels")
