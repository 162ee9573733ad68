"""Tables and prose as LaTeX, Markdown and CSV. Whatever a user named stays text in each."""

import csv
import hashlib
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+\.?\d*(e[+-]?\d+)?")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # else an argument of \\, or part of a ligature
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
_GREEK = re.compile(r"GREEK SMALL LETTER (?!OMICRON)(\w+)")


@dataclass(frozen=True)
class Table:
    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str  # "l" or "r" for each column


def latex(table: Table) -> str:
    """A bare booktabs tabular, so that the paper chooses the float and the caption."""

    def line(cells: Sequence[str], align: str) -> str:
        texts = [
            re.sub(r"(?<!e)-(?=\d)", "$-$", latex_text(cell)) if side == "r" else latex_text(cell)
            for cell, side in zip(cells, align, strict=True)
        ]
        return " & ".join(texts) + r" \\"

    lines = [
        f"% {' '.join(table.caption.split())}",
        rf"\begin{{tabular}}{{{table.align}}}",
        *(r"\toprule", line(table.headers, "l" * len(table.align)), r"\midrule"),
        *(line(row, table.align) for row in table.rows),
        *(r"\bottomrule", r"\end{tabular}"),
    ]
    return "\n".join(lines) + "\n"


def latex_text(text: str) -> str:
    def escape(character: str) -> str:
        if greek := _GREEK.fullmatch(unicodedata.name(character, "")):
            return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
        return _LATEX.get(character, character)

    return re.sub("-(?=-)", "-{}", "".join(map(escape, " ".join(text.split()))))


def markdown(table: Table) -> str:
    rule = ["--:" if side == "r" else "---" for side in table.align]
    rows = [[*map(markdown_text, table.headers)], rule, *([*map(markdown_text, row)] for row in table.rows)]
    return f"{markdown_text(table.caption)}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_<>&|$~#]|(?<=\])[(\[]", r"\\\g<0>", " ".join(text.split()))


def table_csv(table: Table) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_defused, row) for row in [table.headers, *table.rows])
    return text.getvalue()


def csv_text(frame: pd.DataFrame) -> str:
    texts = {name: frame[name].map(_defused) for name in frame.select_dtypes(exclude="number")}
    return str(frame.assign(**texts).to_csv(index=False, float_format="%.10g", lineterminator="\n"))


def _defused(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def file_stems(names: Sequence[Sequence[str]]) -> list[str]:
    """For names in parts, stems that are safe in any file system and in LaTeX. Those that collide get a hash."""
    stems = [re.sub(r"[^A-Za-z0-9=-]+", "_", "-".join(filter(None, name)))[:120] for name in names]
    counts = Counter(stem.casefold() for stem in stems)
    return [
        stem if counts[stem.casefold()] == 1 else f"{stem}-{hashlib.sha256(str(name).encode()).hexdigest()[:8]}"
        for stem, name in zip(stems, names, strict=True)
    ]
