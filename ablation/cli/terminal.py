"""Printing. Users' names for arms and files are text, never markup."""

import re
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def console() -> Console:
    result = Console(markup=False, emoji=False, highlight=False)
    if not result.is_terminal:
        result.width = 200  # a log has no edge to wrap at
    return result


def printable(text: str) -> str:
    """With control characters spelled out, so that a name in somebody's log cannot command the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def say(message: str) -> None:
    """Print without wrapping, so that a path can be copied."""
    console().print(printable(message), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()) -> Table:
    """A plain table whose `right` columns are aligned to the right."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        result.add_column(printable(header), justify="right" if header in right else "left", overflow="fold")
    for row in rows:
        result.add_row(*(printable(str(cell)) for cell in row))
    return result


def heading(env: str, algo: str, point: str) -> str:
    return ", ".join(filter(None, [env, algo.upper(), point]))


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
