"""ablate report, and the printing that `compare` shares with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ablation.cli import reading

if TYPE_CHECKING:
    from analysis.auditing.findings import Finding
    from analysis.readers.options import Options
    from analysis.text.escaping import Table

_MOST_TABLES = 24
_MOST_LINES = 8


@reading.with_options
def command(
    source: reading.Source,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: SOURCE/report.")] = None,
    baseline: Annotated[str | None, Option(metavar="ARM", help="Default: the study's.")] = None,
    figures: Annotated[str, Option(metavar="WHICH", help="all, none, or auto: fewer for a large study.")] = "auto",
    reference: Annotated[Path | None, Option(metavar="FILE", help="Scores to scale by: env,random,reference.")] = None,
    score_range: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="The scale that every environment shares.")
    ] = None,
    others: reading.Others = None,
    *,
    options: "Options",
) -> None:
    """Write the figures, tables, audit and page of some results."""
    from ablation.cli.terminal import say
    from analysis.experiment import gather, require_runs
    from analysis.reporting import prose
    from analysis.reporting.folder import write_report

    sources = [source, *(others or [])]
    options.update({"reference": reference, "score_range": score_range})
    experiment = require_runs(gather(sources, baseline, **options), source)
    report = write_report(experiment, sources, out, figures)
    show_audit(experiment.findings, report.notes)
    for chapter in report.chapters[:_MOST_TABLES]:
        show_table(chapter.main_table)
    if rest := len(report.chapters[_MOST_TABLES:]):
        say("\n".join([f"\nThe report has {rest} more tables. In all:", *prose.overall(experiment)]))
    say(f"\nReport: {report.page}")


def show_audit(findings: Sequence["Finding"], notes: Sequence[str]) -> None:
    from ablation.cli.terminal import say
    from analysis.reporting.prose import complaints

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
