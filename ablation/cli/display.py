"""The progress display: live on a terminal, plain lines anywhere else."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from ablation.cli import intervals, terminal
from ablation.launch.workers.progress import Observer, Progress

if TYPE_CHECKING:
    from analysis.rounds import Decision

_LINE_INTERVAL = 10  # seconds between plain lines
_MOST_COLUMNS = 4
_OTHER_LINES = 8  # of the panel, beside its rows


@contextmanager
def display() -> Iterator[Observer]:
    console = terminal.console()
    if not console.is_terminal or console.is_dumb_terminal:
        yield _Lines()
        return
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield _Panel(live)


def _headline(progress: Progress) -> str:
    left = "estimating time" if progress.seconds_left is None else terminal.duration(progress.seconds_left)
    return f"{progress.runs_done}/{progress.runs} runs done, {progress.steps_per_second:,.0f} steps/s, {left} left"


def _columns(progress: Progress, most: int) -> dict[str, dict[str, str]]:
    """The latest return by arm, for the last few environments and algorithms to have started."""
    columns: dict[str, dict[str, str]] = {}
    for (env, algo, arm), value in progress.returns.items():
        columns.setdefault(terminal.heading(env, algo, ""), {})[arm] = f"{value:.1f}"
    return dict(list(columns.items())[-most:])


class _Panel:
    def __init__(self, live: Live):
        self._live = live
        self._decisions: Sequence[Decision] = ()

    def note(self, message: str) -> None:
        self._live.console.print(terminal.printable(message), soft_wrap=True)

    def looked(self, decisions: Sequence["Decision"]) -> None:
        for decision in intervals.moved(self._decisions, decisions):
            if not decision.open:
                self.note(intervals.sentence(decision))
        self._decisions = decisions

    def show(self, progress: Progress) -> None:
        columns = _columns(progress, _MOST_COLUMNS)
        arms = dict.fromkeys(arm for column in columns.values() for arm in column)
        rows = [[arm, *(column.get(arm, "") for column in columns.values())] for arm in arms]
        bar = ProgressBar(progress.steps + progress.steps_left, progress.steps, width=60)
        returns = terminal.table(["latest return", *columns], rows, right=columns) if columns else ""
        looked = [each for each in self._decisions if each.n]
        console = self._live.console
        rest = intervals.table(looked, console.width, console.height - _OTHER_LINES) if looked else returns
        self._live.update(Group(bar, "", _headline(progress), "", rest), refresh=True)


class _Lines:
    def __init__(self) -> None:
        self._due = time.monotonic() + _LINE_INTERVAL
        self._decisions: Sequence[Decision] = ()

    def note(self, message: str) -> None:
        print(terminal.printable(message), flush=True)

    def looked(self, decisions: Sequence["Decision"]) -> None:
        if moved := intervals.moved(self._decisions, decisions):
            console = terminal.console()
            console.print(intervals.table(moved, console.width, len(moved)), "")
        self._decisions, self._due = decisions, time.monotonic() + _LINE_INTERVAL

    def show(self, progress: Progress) -> None:
        complete = progress.runs_done == progress.runs
        if not progress.runs or self._due == math.inf or (time.monotonic() < self._due and not complete):
            return
        self._due = math.inf if complete else time.monotonic() + _LINE_INTERVAL
        returns = [
            f"; {name}: " + ", ".join(f"{arm} {value}" for arm, value in column.items())
            for name, column in _columns(progress, 1).items()
        ]
        self.note(_headline(progress) + "".join(returns))
