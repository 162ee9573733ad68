"""A delimited text file as people save it: any separator, encoding and line end, with titles and blank rows."""

import codecs
import csv
import io
import itertools
import re
import sys
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from analysis.errors import InputError
from analysis.readers.foreign import limits
from analysis.readers.foreign.logs import NoReturnsError

_SEPARATORS = ",;\t|"
_LONGEST_PREAMBLE = 60  # lines
_LINE_END = re.compile(r"\r\n|\r|\n")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's error
_LETTER = re.compile(r"[^\W\d]")
_NUMERIC = re.compile(r"\s*[+-]?\d[\d.,]*(e[+-]?\d+)?\s*")
_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


@dataclass(frozen=True)
class Sheet:
    path: Path
    separator: str
    preamble: str  # the lines above the header
    header: Sequence[str]
    cells: np.ndarray  # `[rows, columns]` of text
    lines: np.ndarray  # each row's line in the file
    open_ended: bool  # the last row has no line end
    place: str = "line"  # what `lines` count

    def where(self, row: int) -> str:
        return f"{self.path}, {self.place} {self.lines[row]}"

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.where(row)}: {problem}")

    def only(self, rows: np.ndarray) -> "Sheet":
        """`rows` is a mask."""
        return replace(self, cells=self.cells[rows], lines=self.lines[rows], open_ended=self.open_ended and rows[-1])


@dataclass(frozen=True)
class Text:
    path: Path
    content: str

    def head(self) -> list[str]:
        return _LINE_END.split(self.content, _LONGEST_PREAMBLE)[:_LONGEST_PREAMBLE]

    def find_header(self, rate: Callable[[Sequence[str]], int]) -> tuple[int, str] | None:
        """The line and separator whose cells `rate` likes best, if it gives any more than 0."""
        best, found, worded, begun = 0, None, set(), False
        for (index, line), separator in itertools.product(enumerate(self.head()), _SEPARATORS):
            if separator not in line or not _LETTER.search(line):
                continue
            names = split(line, separator)
            limits.require("columns", len(names), f"{self.path}, line {index + 1}")
            numeric = any(map(_NUMERIC.fullmatch, names))
            begun |= numeric and (separator, len(names)) in worded
            if numeric and begun:
                continue  # a row such as `mean,10,20`, below its header
            if (rating := rate(names)) > best:
                best, found = rating, (index, separator)
                worded |= set() if numeric else {(separator, len(names))}
        return found

    def sheet(self, start: int, separator: str, header: Sequence[str] | None = None, ragged: bool = False) -> Sheet:
        """The table whose header is line `start`, from 0; or, if `header` is given, whose first row is.

        Only the rows of a `ragged` table may end early, and even there not the last without a line end.
        """
        # A StringIO would take four bytes for each character.
        stream = io.TextIOWrapper(io.BytesIO(self.content.encode()), "utf-8", newline="")
        preamble = "".join(itertools.islice(stream, start))
        rows = csv.reader(stream, delimiter=separator, skipinitialspace=True)
        cells: list[str] = []
        lines, ended = array("q"), self.content.rstrip(" \t").endswith(("\n", "\r"))
        try:
            header = _trimmed(next(rows)) if header is None else list(header)
            width, short, line = len(header), False, rows.line_num
            for row in rows:
                first, line = line + 1, rows.line_num
                if line > first and _swallows_rows(row, separator, width):
                    raise InputError(
                        f"{self.path}, line {start + first}: a quote opens a cell that takes in the rows down to line "
                        f"{start + line}; close or remove the quote"
                    )
                if not "".join(row).strip(" \t\xa0,;") or row == header:
                    continue
                if row[0].startswith("#") and _COMMENT.match(row[0]) and len(_trimmed(row)) < max(width, 2):
                    continue
                if short := len(row) < width:
                    if not ragged:
                        raise csv.Error(f"the row is cut off: it has {len(row)} of the header's {width} values")
                    limits.require("cells", len(cells) + width, self.path)
                    row += [""] * (width - len(row))
                if len(row) > width and len(_trimmed(row)) > width:
                    mend = "; if commas are decimal marks here, save the file with semicolons" * (separator == ",")
                    raise csv.Error(f"the row has {len(row)} values, but the header has {width}{mend}")
                cells.extend(map(sys.intern, row[:width]))  # most cells repeat
                lines.append(start + rows.line_num)
            open_ended = not ended and bool(lines) and lines[-1] == start + rows.line_num
            if open_ended and short and ragged:
                raise csv.Error("the row is cut off: it lacks values and a line end")
        except csv.Error as error:
            raise InputError(f"{self.path}, line {start + rows.line_num}: {error}") from None
        if not lines:
            raise NoReturnsError(f"{self.path}, line {start + rows.line_num}: the file has a header but no rows")
        table = np.array(cells, object).reshape(-1, width)
        return Sheet(self.path, separator, preamble, header, table, np.array(lines), open_ended)


def read_text(path: Path) -> Text:
    data = read_bytes(path)
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive; save or unpack it as CSV")
    encoding = next((name for mark, name in _BOMS.items() if data.startswith(mark)), "utf-8")
    try:
        content = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise InputError(f"{path} is cut off or damaged: it is not the {encoding} that it starts as") from None
        content = data.decode("cp1252", "replace")  # what Excel writes on Windows
    if "\0" in content:
        line = content.count("\n", 0, content.index("\0")) + 1
        raise InputError(f"{path}, line {line}: a NUL byte; the file is damaged, or is not text")
    if not content.strip():
        raise NoReturnsError(f"{path}, line 1: the file is empty")
    return Text(path, content)


def read_bytes(path: Path) -> bytes:
    limits.require_size(path)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def split(line: str, separator: str) -> list[str]:
    try:
        return _trimmed(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return []


def _swallows_rows(row: Sequence[str], separator: str, width: int) -> bool:
    """Whether a row that spans several lines is several rows, rather than one with a note of several lines."""
    lines = [line.split(separator) for line in _LINE_END.split(separator.join(row))]
    return sum(len(line) >= width and any(map(_NUMERIC.fullmatch, line)) for line in lines) > 1


def _trimmed(row: list[str]) -> list[str]:
    """Without the empty cells that a trailing separator leaves."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]
