"""ablate check"""

from typing import Annotated

import typer

from ablation.errors import about


def command(
    normalizer: Annotated[str, typer.Argument(metavar="NAME", help="file.py:Name, module:Name or an installed name.")],
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="OPTION=VALUE", help="One of its options. Repeatable.")
    ] = None,
    shape: Annotated[str | None, typer.Option(metavar="N,N,...", help="Of an observation, as in 84,84,4.")] = None,
) -> None:
    """Test a normalizer or a Dynamics of your own before training with it."""
    from ablation.checking import check
    from ablation.cli import terminal
    from ablation.study.checks import checked
    from ablation.study.document import parse_value, split_assignment

    with about("--set"):
        options = {key: parse_value(text) for key, text in map(split_assignment, assignments or [])}
    sides = None if shape is None else checked(list[int], list(map(parse_value, shape.split(","))), "--shape")
    results = check(normalizer, options=options, shape=sides)
    for name, outcome, detail in results.itertuples(index=False):
        terminal.say(f"{outcome.upper() if outcome == 'failed' else outcome:8} {name}{': ' if detail else ''}{detail}")
    if results["outcome"].eq("failed").any():
        raise typer.Exit(1)
    terminal.say(f"\n{normalizer} is ready to train with.")
