"""ablate report, and the options and printing that `compare` and `pack` share with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ablation.errors import InputError

if TYPE_CHECKING:
    from analysis.auditing import Finding
    from analysis.evidence import Options
    from analysis.markup import Table

_MOST_TABLES = 24
_MOST_LINES = 8

Source = Annotated[Path, Argument(metavar="SOURCE", help="A results folder, a packed copy or another tool's logs.")]
Others = Annotated[list[Path] | None, Argument(metavar="MORE", help="Further sources of the same study.")]
Pattern = Annotated[str | None, Option(metavar="TEXT", help="How paths name the runs, as in '{arm}/{env}.csv'.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="[ROLE=]NAME", help="The column or tag of the returns, or of a role such as step. Repeatable."),
]
Decimal = Annotated[str | None, Option(metavar="MARK", help="point or comma, where a file could mean either.")]
PoolRepeats = Annotated[bool, Option("--pool-repeats", help="Rows of one run and step are separate episodes.")]


def command(
    source: Source,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: SOURCE/report.")] = None,
    baseline: Annotated[str | None, Option(metavar="ARM", help="Default: the study's.")] = None,
    figures: Annotated[str, Option(metavar="WHICH", help="all, none, or auto: fewer for a large study.")] = "auto",
    reference: Annotated[Path | None, Option(metavar="FILE", help="Scores to scale by: env,random,reference.")] = None,
    score_range: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="The scale that every environment shares.")
    ] = None,
    pattern: Pattern = None,
    column: Columns = None,
    decimal: Decimal = None,
    pool_repeats: PoolRepeats = False,
    others: Others = None,
) -> None:
    """Write the figures, tables, audit and page of some results."""
    from ablation.cli.terminal import say
    from analysis import wording
    from analysis.evidence import gather, require_runs
    from analysis.reporting import write_report

    sources, options = [source, *(others or [])], reading(pattern, column, decimal, pool_repeats)
    options.update({"reference": reference, "score_range": score_range})
    with bad_input():
        evidence = require_runs(gather(sources, baseline, **options), source)
        report = write_report(evidence, sources, out, figures)
    show_audit(evidence.findings, report.notes)
    for chapter in report.chapters[:_MOST_TABLES]:
        show_table(chapter.main_table)
    if rest := len(report.chapters[_MOST_TABLES:]):
        say("\n".join([f"\nThe report has {rest} more tables. In all:", *wording.overall(evidence)]))
    say(f"\nReport: {report.page}")


def reading(pattern: str | None, columns: list[str] | None, decimal: str | None, pool_repeats: bool) -> "Options":
    named = [text.split("=", 1) if "=" in text else ["return", text] for text in columns or []]
    if len(roles := dict(named)) < len(named):
        raise InputError("--column names two columns for one role; give one")
    return {"pattern": pattern, "columns": roles, "decimal": decimal, "pool_repeats": pool_repeats}


@contextmanager
def bad_input() -> Iterator[None]:
    import analysis

    try:
        yield
    except analysis.InputError as error:
        raise InputError(str(error)) from error


def show_audit(findings: Sequence["Finding"], notes: Sequence[str]) -> None:
    from ablation.cli.terminal import say
    from analysis.wording import complaints

    say("\nAudit:" + " nothing found" * (not findings))
    for complaint in complaints(findings):
        say("\n    ".join([f"  {complaint.kind}", *_first(complaint.lines), f"-> {complaint.remedy}"]))
    if notes:
        say("\n  ".join(["Notes:", *_first(notes)]))


def show_table(table: "Table") -> None:
    from ablation.cli import terminal

    right = [header for header, side in zip(table.headers, table.align, strict=True) if side == "r"]
    terminal.say(f"\n{table.caption}")
    terminal.console().print(terminal.table(table.headers, table.rows, right))


def _first(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {rest} more, all in the report"] if rest > 1 else list(lines)
