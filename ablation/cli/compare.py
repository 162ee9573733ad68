"""ablate compare"""

from typing import Annotated

from typer import Argument

from ablation.cli import report


def command(
    source: report.Source,
    arm: Annotated[str, Argument(metavar="A", help="An arm.")],
    baseline: Annotated[str, Argument(metavar="B", help="The arm to compare it with.")],
    pattern: report.Pattern = None,
    column: report.Columns = None,
    decimal: report.Decimal = None,
    pool_repeats: report.PoolRepeats = False,
) -> None:
    """Print arm A against arm B, and write nothing."""
    from ablation.cli.terminal import say
    from analysis.evidence import gather
    from analysis.pairs import compare_pair

    with report.bad_input():
        evidence = gather(source, **report.reading(pattern, column, decimal, pool_repeats))
        pair = compare_pair(evidence, arm, baseline)
    report.show_audit(pair.findings, evidence.results.notes)
    for table in pair.tables:
        report.show_table(table)
    say(
        f"\nDifferences are {arm} minus {baseline}. The seeds needed give 80% power for that difference.\n"
        "p is for this pair alone: if you chose it after seeing the results, quote the report's adjusted p."
    )
