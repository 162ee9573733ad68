"""ablate run"""

import sys
from typing import Annotated

import typer

from ablation.cli import options, report, status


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
) -> None:
    """Train the runs that are missing, then write the report."""
    from ablation.cli.display import display
    from ablation.launch.launch import train_missing
    from ablation.store.manifests import FINISHED
    from ablation.store.status import run_states

    launch = options.launch_from(study, out, jobs, device, cohort, seeds, steps, assignments, only)
    try:
        with display() as observer:
            train_missing(launch, observer)
    except KeyboardInterrupt:
        print("Interrupted. Finished runs are kept, and the same command trains the rest.", file=sys.stderr)
        raise typer.Exit(130) from None

    states = run_states(launch.root)
    status.show(states)
    if not no_report and any(state["status"] in FINISHED for state in states):
        report.command(launch.root)
    if launch.missing():
        raise typer.Exit(1)
