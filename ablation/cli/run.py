"""ablate run"""

import signal
import sys
from typing import Annotated

import typer

from ablation.cli import options, report, status

CheckpointEvery = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="The time between a run's checkpoints. Default: 120.")
]
Shard = Annotated[str | None, typer.Option(metavar="I/N", help="Train the Ith of N shares, for a job array.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask scheduler's workers.")]
TensorBoard = Annotated[bool, typer.Option("--tensorboard", help="Mirror the logs for TensorBoard.")]


def command(
    study: options.Study,
    out: options.Out = None,
    jobs: options.Jobs = None,
    device: options.Device = "auto",
    cohort: options.Cohort = None,
    seeds: options.Seeds = None,
    steps: options.Steps = None,
    assignments: options.Assignments = None,
    only: options.Only = None,
    no_report: Annotated[bool, typer.Option("--no-report", help="Train without writing the report.")] = False,
    checkpoint_every: CheckpointEvery = None,
    shard: Shard = None,
    scheduler: Scheduler = None,
    tensorboard: TensorBoard = False,
) -> None:
    """Train the runs that are missing, then write the report. Running it again resumes."""
    from ablation.cli.display import display
    from ablation.launch.launch import train_missing
    from ablation.store.status import run_states

    of_run = {"checkpoint_every": checkpoint_every, "shard": shard, "scheduler": scheduler, "tensorboard": tensorboard}
    on_sigterm = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        launch = options.launch_from(study, out, jobs, device, cohort, seeds, steps, assignments, only, **of_run)
        with display() as observer:
            train_missing(launch, observer)
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from the latest checkpoints.", file=sys.stderr)
        raise typer.Exit(130) from None
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)

    status.show(run_states(launch.root))
    if not no_report:
        launch.report(report.command)
    if launch.missing():
        raise typer.Exit(1)
