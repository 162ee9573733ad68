"""The progress display: live on a terminal, plain lines anywhere else."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from ablation.cli import terminal
from ablation.launch.workers.progress import Observer, Progress

_LINE_INTERVAL = 10  # seconds between plain lines
_MOST_COLUMNS = 4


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

    def note(self, message: str) -> None:
        self._live.console.print(message, soft_wrap=True)

    def show(self, progress: Progress) -> None:
        columns = _columns(progress, _MOST_COLUMNS)
        arms = dict.fromkeys(arm for column in columns.values() for arm in column)
        rows = [[arm, *(column.get(arm, "") for column in columns.values())] for arm in arms]
        bar = ProgressBar(progress.steps + progress.steps_left, progress.steps, width=60)
        returns = terminal.table(["latest return", *columns], rows, right=columns) if columns else ""
        self._live.update(Group(bar, "", _headline(progress), "", returns), refresh=True)


class _Lines:
    def __init__(self) -> None:
        self._due = time.monotonic() + _LINE_INTERVAL

    def note(self, message: str) -> None:
        print(message, flush=True)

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
