"""How far a launch has come. Workers leave small files in the results folder, and the parent adds them up."""

import json
import math
import shutil
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

from ablation.store.manifests import replace_file
from ablation.store.writer import RunWriter
from ablation.study.specs import RunSpec

INTERVAL = 0.5  # seconds between reports
_RATE_WINDOW = 60  # seconds over which speed is measured


@dataclass(frozen=True)
class Progress:
    runs: int
    runs_done: int
    steps: int
    steps_left: int
    steps_per_second: float
    returns: dict[tuple[str, str, str], float]  # by env, algo and arm: the mean of the runs' latest episodes

    @property
    def seconds_left(self) -> float | None:
        if not self.steps_left:
            return 0
        return self.steps_left / self.steps_per_second if self.steps_per_second else None


class Observer(Protocol):
    def note(self, message: str) -> None: ...

    def show(self, progress: Progress) -> None: ...


class Silent:
    def note(self, message: str) -> None:
        pass

    def show(self, progress: Progress) -> None:
        pass


class Heartbeat:
    """A cohort's side."""

    def __init__(self, root: Path, runs: Sequence[RunSpec], writers: Sequence[RunWriter]):
        self._path = _folder(root) / f"{uuid.uuid4().hex}.json"
        self._members = list(zip(runs, writers, strict=True))

    def send(self) -> None:
        rows = [
            [
                run.env,
                run.algo,
                run.arm,
                run.settings.steps,
                writer.steps,
                writer.status,
                list(writer.latest_returns),
            ]
            for run, writer in self._members
        ]
        replace_file(self._path, json.dumps(rows).encode(), durable=False)


@contextmanager
def watch(root: Path, runs: Sequence[RunSpec], observer: Observer) -> Iterator[None]:
    """Show `observer` the progress of `runs` from a thread, until the block ends."""
    shutil.rmtree(_folder(root), ignore_errors=True)
    tally, stop = _Tally(root, runs), threading.Event()

    def poll() -> None:
        while not stop.wait(INTERVAL):
            observer.show(tally.read())

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        observer.show(tally.read())
        shutil.rmtree(_folder(root), ignore_errors=True)


def _folder(root: Path) -> Path:
    return root / ".progress"


class _Tally:
    def __init__(self, root: Path, runs: Sequence[RunSpec]):
        self._root, self._runs = root, runs
        self._budget = sum(run.settings.steps for run in runs)
        self._order = list(dict.fromkeys((run.env, run.algo, run.arm) for run in runs))
        self._history = deque([(time.monotonic(), 0)])
        self._files: dict[Path, list[list[Any]]] = {}

    def read(self) -> Progress:
        done, steps, left = 0, 0, self._budget
        latest: dict[tuple[str, str, str], list[float]] = {key: [] for key in self._order}
        for env, algo, arm, budget, taken, status, returns in self._rows():
            done += status != "running"
            steps += taken
            left -= taken if status == "running" else budget
            if returns and all(map(math.isfinite, returns)):
                latest[env, algo, arm].append(fmean(returns))
        means = {key: fmean(values) for key, values in latest.items() if values}
        return Progress(len(self._runs), done, steps, max(left, 0), self._rate(steps), means)

    def _rows(self) -> Iterator[list[Any]]:
        for path in _folder(self._root).glob("*.json"):
            # A finished cohort's file no longer changes.
            if path not in self._files or any(row[5] == "running" for row in self._files[path]):
                self._files[path] = json.loads(path.read_bytes())
            yield from self._files[path]

    def _rate(self, steps: int) -> float:
        now = time.monotonic()
        # Time before the first step is start-up, not training.
        while len(self._history) > 1 and (self._history[1][1] == 0 or self._history[1][0] < now - _RATE_WINDOW):
            self._history.popleft()
        then, before = self._history[0]
        self._history.append((now, steps))
        return max(steps - before, 0) / (now - then) if now > then else 0.0
