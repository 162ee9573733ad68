"""ablate report"""

from pathlib import Path
from typing import Annotated

import typer

from ablation.errors import InputError


def command(
    source: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. Default: DIR/report.")] = None,
    baseline: Annotated[str | None, typer.Option(metavar="ARM", help="Default: the study's.")] = None,
) -> None:
    """Write the figures, tables and page of a results folder."""
    import analysis
    from ablation.cli import terminal
    from analysis.reporting import write_report
    from analysis.wording import HEADERS

    try:
        report = write_report(source, out, baseline)
    except analysis.InputError as error:
        raise InputError(str(error)) from error
    for section in report.sections:
        terminal.say(f"\n{section.title}")
        terminal.console().print(terminal.table(HEADERS, section.rows, right=HEADERS[1:-1]))
    terminal.say("\n".join(["", *report.notes, f"Report: {report.page}"]))
