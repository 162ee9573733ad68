"""ablate compare"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ablation.cli import reading, report

if TYPE_CHECKING:
    from analysis.readers.options import Options


@reading.with_options
def command(
    source: reading.Source,
    arm: Annotated[str, Argument(metavar="A", help="An arm.")],
    baseline: Annotated[str, Argument(metavar="B", help="The arm to compare it with.")],
    *,
    options: "Options",
) -> None:
    """Print arm A against arm B, and write nothing."""
    from ablation.cli.terminal import say
    from analysis.experiment import gather
    from analysis.reporting.pairs import compare_pair

    experiment = gather(source, **options)
    pair = compare_pair(experiment, arm, baseline)
    report.show_audit(pair.findings, experiment.results.notes)
    for table in pair.tables:
        report.show_table(table)
    say(
        f"\nDifferences are {arm} minus {baseline}. The seeds needed give 80% power for that difference.\n"
        "p is for this pair alone: if you chose it after seeing the results, quote the report's adjusted p."
    )
