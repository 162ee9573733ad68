"""ablate plan"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ablation.cli import options
from ablation.errors import InputError
from ablation.launch.options import CostOptions

if TYPE_CHECKING:
    from ablation.launch.launch import Launch
    from ablation.study.specs import RunSpec


@options.flags_of(CostOptions)
def command(
    study: options.Study,
    *,
    no_estimate: Annotated[bool, typer.Option("--no-estimate", help="Skip the short trial of the cost.")] = False,
    **flags: Any,
) -> None:
    """Show how the arms differ, what is left to train, and its cost."""
    from ablation.cli import terminal
    from ablation.launch.planning.overview import overview

    launch = options.launch_from(study, flags)
    # Environments and sweep points whose tables would read the same share one.
    tables: dict[str, list[tuple[Any, ...]]] = {}
    for row in overview(launch.grid, launch.selected, launch.missing()):
        cells = row["arm"], _description(row, launch.grid.study.baseline), row["done"], row["missing"]
        tables.setdefault(terminal.heading(row["env"], row["algo"], row["point"]), []).append(cells)
    headings: dict[tuple[Any, ...], list[str]] = {}
    for heading, rows in tables.items():
        headings.setdefault(tuple(rows), []).append(heading)
    for shared, names in headings.items():
        terminal.say("\n".join(names))
        headers = ["arm", "against the baseline", "done", "missing"]
        terminal.console().print(terminal.table(headers, shared, right=headers[2:]), "")

    missing = launch.missing()
    left = sum(run.settings.steps - cohort.start for cohort in launch.cohorts(missing) for run in cohort.runs)
    terminal.say(f"{len(missing)} of {len(launch.selected)} runs to train ({left:,} steps) into {launch.root}")
    if missing and not no_estimate:
        terminal.say(_cost(launch, missing))


def _description(row: dict[str, Any], baseline: str) -> str:
    parts = ["the baseline" if row["arm"] == baseline else row["differences"]]
    if row["same_as"]:
        parts.append(f"WARNING: the same settings as {row['same_as']}")
    if row["also_changes"]:
        parts.append(f"WARNING: besides normalizing, it changes {row['also_changes']}")
    return "\n".join(filter(None, parts))


def _cost(launch: "Launch", missing: list["RunSpec"]) -> str:
    from ablation.cli.terminal import duration
    from ablation.launch.planning.estimate import estimate

    try:
        cost = estimate(launch.cohorts(missing), launch.devices)
    except Exception as error:
        raise InputError(f"a short trial of the study failed: {type(error).__name__}: {error}") from error
    memory = f", {cost.bytes_per_worker / 2**30:.1f} GiB of RAM each" if cost.bytes_per_worker else ""
    workers = f"{cost.workers} worker{'s' * (cost.workers > 1)}"
    return f"Estimated from a short trial: {duration(cost.seconds)} on {workers}{memory}"
