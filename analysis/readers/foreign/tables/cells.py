"""From a sheet's text to numbers and names."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from analysis.errors import InputError
from analysis.readers.foreign.tables.delimited import Sheet

MARKS = {"point": ".", "comma": ","}
_MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none"}
_TRUTH = {"true": 1.0, "false": 0.0}
_EXPONENTS = {"%": "e-2", "k": "e3", "K": "e3", "M": "e6"}
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(\d+(?:[{mark}]\d*)?|[{mark}]\d+|"
        rf"[1-9]\d{{0,2}}([{other} '_])\d{{3}}(\2\d{{3}})*([{mark}]\d*)?)(e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_GROUPING = {".": str.maketrans("", "", ", '_"), ",": str.maketrans(",", ".", ". '_")}


def number(text: str, mark: str) -> float | None:
    """The value under this decimal mark: NaN if missing, infinite if not finite, None if it is no number."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
        text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = text.strip()
    if text[-1:] in _EXPONENTS:
        text = text[:-1].rstrip() + _EXPONENTS[text[-1]]
    if _NUMBER[mark].fullmatch(text := text.lower()):
        value = float(text.translate(_GROUPING[mark]))
        return value if math.isfinite(value) else math.inf
    return math.nan if text in _MISSING else math.inf if _NOT_FINITE.fullmatch(text) else _TRUTH.get(text)


def either(text: str) -> float | None:
    """The value under whichever mark fits, for where a mistake would not reach a score."""
    return value if (value := number(text, ".")) is not None else number(text, ",")


def is_number(text: str) -> bool:
    return any((value := number(text, mark)) is not None and not math.isnan(value) for mark in MARKS.values())


def numbers(sheet: Sheet, columns: Sequence[int], decimal: str | None) -> np.ndarray:
    """`[columns, rows]`. One decimal mark must explain every cell; if both do and they disagree, none is guessed."""
    block = sheet.cells[:, columns]
    # Semicolons suggest decimal commas. In any other file without commas in its numbers, points are decimal.
    points = decimal == "point" or (not decimal and sheet.separator != ";")
    if points:
        with contextlib.suppress(ValueError):  # a clean file, which may be large, needs no look at each cell
            clean = block.astype(float).T
            return np.where(np.isfinite(clean), clean, math.inf)

    codes, texts = pd.factorize(block.ravel())
    points = points and not any("," in text for text in texts)

    def error(text: int, problem: str) -> InputError:
        row, column = divmod(int(np.argmax(codes == text)), len(columns))
        return sheet.error(row, f"{shown(texts[text])} under {sheet.header[columns[column]].strip()!r} {problem}")

    readings, failures = [], []
    for mark in [MARKS[decimal]] if decimal else MARKS.values():
        values = [number(text, mark) for text in texts]
        if None in values:
            failures.append(values.index(None))
            continue
        readings.append(np.array(values))
        if points:
            break
    if not readings:
        other = "has another decimal mark than expected from the other rows or --decimal"
        raise error(max(failures), other if is_number(texts[max(failures)]) else "is not a number")
    first, last = readings[0], readings[-1]
    for text in np.flatnonzero((first != last) & np.isfinite(first))[:1]:
        raise error(text, f"may be {first[text]:.12g} or {last[text]:.12g}; give --decimal point or --decimal comma")
    table = np.asarray(first[codes].reshape(block.shape).T)
    percent = np.array([text.rstrip().endswith("%") for text in texts])[codes].reshape(block.shape).T
    bare = percent.any(axis=1, keepdims=True) & ~percent & np.isfinite(table) & (table != 0)
    for column, row in np.argwhere(bare)[:1]:
        problem = f"{shown(block[row, column])} has no % sign, unlike others under {sheet.header[columns[column]]!r}"
        raise sheet.error(row, f"{problem}; write them all alike")
    return table


def whole(sheet: Sheet, column: int, values: np.ndarray) -> np.ndarray:
    """A column of counts."""
    if (huge := np.flatnonzero(np.isfinite(values) & (values >= 2**53))).size:
        raise sheet.error(huge[0], f"{shown(sheet.cells[huge[0], column])} is above the limit of 2^53 for a count")
    if (wrong := np.flatnonzero(~((values >= 0) & (values < 2**53) & (values == np.floor(values))))).size:
        cell, name = shown(sheet.cells[wrong[0], column]), sheet.header[column].strip()
        raise sheet.error(wrong[0], f"{name!r} must be a whole number of 0 or more, not {cell}")
    return values.astype(np.int64)


def shown(text: str) -> str:
    """A cell, quoted for a message."""
    return repr(text if len(text := text.strip()) <= 60 else f"{text[:57]}...")


def name(text: str) -> str:
    """Without stray spaces, or the apostrophe that keeps a spreadsheet from running it."""
    return re.sub(r"^'(?=[=+\-@])", "", " ".join(unicodedata.normalize("NFC", text).split()))


def folded(name: str) -> str:
    """Equal for names that differ only in case or width."""
    return unicodedata.normalize("NFKC", name).casefold()


def check_ending(sheet: Sheet) -> list[str]:
    """A last row without a line end is refused if its last number is visibly short, and is otherwise noted."""
    if not sheet.open_ended:
        return []
    *others, last = (len(re.sub(r"^[^.,]*", "", text.strip())) for text in sheet.cells[-200:, -1])
    if len(others) > 1 and last < min(others) == max(others) and is_number(sheet.cells[-2, -1]):
        raise sheet.error(-1, f"the row is cut off: it ends in {sheet.cells[-1, -1]!r}, without a line end")
    return [str(sheet.error(-1, "the last row has no line end, and is taken as whole; check that it is not cut off"))]
