"""The arguments that say what to read and how, which `report`, `compare` and `pack` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ablation.errors import InputError

if TYPE_CHECKING:
    from analysis.experiment import Options

Source = Annotated[Path, Argument(metavar="SOURCE", help="A results folder, a packed copy or another tool's logs.")]
Others = Annotated[list[Path] | None, Argument(metavar="MORE", help="Further sources of the same study.")]
Pattern = Annotated[str | None, Option(metavar="TEXT", help="How paths name the runs, as in '{arm}/{env}.csv'.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="[ROLE=]NAME", help="The column or tag of the returns, or of a role such as step. Repeatable."),
]
Decimal = Annotated[str | None, Option(metavar="MARK", help="point or comma, where a file could mean either.")]
PoolRepeats = Annotated[bool, Option("--pool-repeats", help="Rows of one run and step are separate episodes.")]


def options(pattern: str | None, columns: list[str] | None, decimal: str | None, pool_repeats: bool) -> "Options":
    named = [text.split("=", 1) if "=" in text else ["return", text] for text in columns or []]
    if len(roles := dict(named)) < len(named):
        raise InputError("--column names two columns for one role; give one")
    return {"pattern": pattern, "columns": roles, "decimal": decimal, "pool_repeats": pool_repeats}
