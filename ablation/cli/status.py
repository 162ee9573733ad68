"""ablate status"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

_MOST_DAMAGED = 20  # that are listed


def command(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]) -> None:
    """Count a results folder's runs by state, with the reasons and tracebacks."""
    from ablate_format.folder.paths import SHORTER
    from ablation.cli import terminal
    from ablation.store.status import STATUSES, run_states

    states = run_states(folder)
    counts: dict[tuple[str, str], Counter[str]] = {}
    for state in states:
        counts.setdefault(_group(state), Counter())[state["status"]] += 1
    present = [name for name in STATUSES if any(name in count for count in counts.values())]
    rows = [[*group, *(count[name] for name in present)] for group, count in counts.items()]
    terminal.console().print(terminal.table(["", "arm", *present], rows, right=present), "")
    show(states)
    for room in sorted((folder / SHORTER).glob("*/study.json")):
        terminal.say(f"Results with a shorter budget: {room.parent}")
    examples = {state["reason"]: state for state in reversed(states) if state["traceback"]}
    for state in reversed(examples.values()):
        terminal.say(f"\n{state['folder']}\n{state['traceback'].rstrip()}")


def show(states: Sequence[dict[str, Any]]) -> None:
    """The totals, why any run diverged, failed or is damaged, and what went wrong in resuming any."""
    from ablation.cli.terminal import say
    from ablation.store.status import STATUSES

    totals = Counter(state["status"] for state in states)
    say("Runs: " + ", ".join(f"{totals[name]} {name}" for name in STATUSES if totals[name]))
    seeds: dict[tuple[str, ...], list[str]] = {}
    for state in states:
        for kind, text in [(state["status"], state["reason"]), ("resumed", state["notes"])]:
            if text and kind != "damaged":
                seeds.setdefault((kind, *_group(state), text), []).append(str(state["seed"]))
    for (status, where, arm, reason), listed in seeds.items():
        say(f"  {status}: {where}, arm {arm}, seed {', '.join(listed)}: {reason}")
    for reason in [state["reason"] for state in states if state["status"] == "damaged"][:_MOST_DAMAGED]:
        say(f"  damaged: {reason}")
    if totals["damaged"] > _MOST_DAMAGED:
        say(f"  and {totals['damaged'] - _MOST_DAMAGED} more, which `ablation.status` lists")
    if totals["damaged"]:
        say("Restore those files, or train the runs again with `ablate run --retrain-damaged`.")
    if totals["failed"]:
        say("`ablate status` shows any tracebacks, and `ablate run` tries failed runs again.")


def _group(state: dict[str, Any]) -> tuple[str, str]:
    from ablation.cli.terminal import heading

    return heading(state["env"], state["algo"], state["point"]), state["arm"]
