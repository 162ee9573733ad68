"""The `ablate` command. Each module imports its heavy dependencies only when its command runs."""

import sys

import typer

from ablation.cli import catalogue, check, compare, evaluate, init, pack, plan, report, run, status
from ablation.errors import InputError

app = typer.Typer(
    help="Does this normalization help this actor-critic, and how sure are we?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(run.command)
app.command("plan")(plan.command)
app.command("status")(status.command)
app.command("report")(report.command)
app.command("evaluate")(evaluate.command)
app.command("compare")(compare.command)
app.command("pack")(pack.command)
app.command("list")(catalogue.command)
app.command("check")(check.command)
app.command("init")(init.command)


def main(arguments: list[str] | None = None) -> None:
    """Exit status: 0 done, 1 some runs failed, 2 bad input, 130 interrupted."""
    try:
        app(arguments, prog_name="ablate")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
