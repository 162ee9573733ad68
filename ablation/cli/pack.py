"""ablate pack"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ablation.cli import report


def command(
    source: report.Source,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder, or an earlier packed copy.")],
    pattern: report.Pattern = None,
    column: report.Columns = None,
    decimal: report.Decimal = None,
    pool_repeats: report.PoolRepeats = False,
    others: report.Others = None,
) -> None:
    """Write a small copy of some results, which gives the same tables."""
    from ablation.cli.terminal import say
    from analysis.evidence import gather, require_runs
    from analysis.packing import write_pack

    with report.bad_input():
        options = report.reading(pattern, column, decimal, pool_repeats)
        evidence = require_runs(gather([source, *(others or [])], **options), source)
        runs = write_pack(evidence.results, evidence.trained, out)
    for note in evidence.results.notes:
        say(note)
    if unfinished := len(evidence.results.unfinished):
        say(f"Unfinished runs, of which the copy has only the names: {unfinished:,}")
    size = sum(path.stat().st_size for path in out.iterdir() if path.is_file())
    say(f"Packed {len(runs):,} runs into {out} ({size / 1000:,.0f} kB)")
