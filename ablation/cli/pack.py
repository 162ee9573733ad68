"""ablate pack"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ablation.cli import reading

if TYPE_CHECKING:
    from analysis.readers.options import Options


@reading.with_options
def command(
    source: reading.Source,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder, or an earlier packed copy.")],
    others: reading.Others = None,
    no_losses: Annotated[
        bool,
        Option("--no-losses", help="Leave out the curves of the losses, entropy and gradient norm: half the size."),
    ] = False,
    *,
    options: "Options",
) -> None:
    """Write a small copy of some results, which gives the same tables."""
    from ablation.cli.terminal import say
    from analysis.experiment import gather, require_runs
    from analysis.readers.packing import write_pack

    experiment = require_runs(gather([source, *(others or [])], **options), source)
    runs = write_pack(experiment.results, experiment.trained, out, losses=not no_losses)
    for note in experiment.results.notes:
        say(note)
    for run in (damaged := experiment.results.damaged):
        say(f"Damaged, and not packed: {run.reason}")
    if running := len(experiment.results.running):
        say(f"Running or interrupted runs, of which the copy has the curves so far: {running:,}")
    if unfinished := len(experiment.results.unfinished) - len(damaged) - running:
        say(f"Unfinished runs, of which the copy has only the names: {unfinished:,}")
    size = sum(path.stat().st_size for path in out.iterdir() if path.is_file())
    say(f"Packed {len(runs):,} runs into {out} ({size / 1000:,.0f} kB)")
