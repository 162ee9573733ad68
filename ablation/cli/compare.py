"""ablate compare"""

from typing import Annotated

from typer import Argument

from ablation.cli import reading, report


def command(
    source: reading.Source,
    arm: Annotated[str, Argument(metavar="A", help="An arm.")],
    baseline: Annotated[str, Argument(metavar="B", help="The arm to compare it with.")],
    pattern: reading.Pattern = None,
    column: reading.Columns = None,
    decimal: reading.Decimal = None,
    pool_repeats: reading.PoolRepeats = False,
) -> None:
    """Print arm A against arm B, and write nothing."""
    from ablation.cli.terminal import say
    from analysis.experiment import gather
    from analysis.reporting.pairs import compare_pair

    experiment = gather(source, **reading.options(pattern, column, decimal, pool_repeats))
    pair = compare_pair(experiment, arm, baseline)
    report.show_audit(pair.findings, experiment.results.notes)
    for table in pair.tables:
        report.show_table(table)
    say(
        f"\nDifferences are {arm} minus {baseline}. The seeds needed give 80% power for that difference.\n"
        "p is for this pair alone: if you chose it after seeing the results, quote the report's adjusted p."
    )
