"""Noticing a job that is stuck in one call, saying so, and ending it."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ablation.launch.workers import progress, pulse, signals
from ablation.launch.workers.faults import Fault
from ablation.launch.workers.local import Seat, Workers

GRACE = 10  # seconds for which a launch that is stopping waits for a stuck job
_NAMED_AFTER = 30  # seconds
_LONGEST_TICK = 5  # seconds; after a longer one the launch was suspended, and its workers with it


@dataclass
class _Job:
    subject: str
    path: Path
    latest: pulse.Pulse | None = None
    stuck: float = 0  # seconds since its pulse last moved
    named: bool = False
    fault: Fault | None = None


class Stalls:
    """It watches from a thread, since the launch's own may be the one that is stuck."""

    def __init__(self, root: Path, workers: Workers, timeout: float, note: Callable[[str], None]):
        self.stopping = False
        self._folder, self._workers, self._timeout, self._note = progress.folder(root), workers, timeout, note
        self._jobs: dict[Seat, _Job] = {}
        self._lock = threading.Lock()  # so that a seat's next job is never ended for its last

    def begin(self, seat: Seat, subject: str) -> Path:
        """Where the seat's new job must keep its pulse."""
        path = self._folder / f"{uuid.uuid4().hex}.pulse"
        with self._lock:
            self._jobs[seat] = _Job(subject, path)
        return path

    def has_begun(self, seat: Seat) -> bool:
        return self._jobs[seat].path.exists()

    def end(self, seat: Seat) -> Fault | None:
        """The stall for which the seat's job was ended, if it was."""
        with self._lock:
            job = self._jobs.pop(seat)
        with suppress(OSError):
            job.path.unlink()
        return job.fault

    @contextmanager
    def watching(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            then = time.monotonic()
            while not done.wait(pulse.INTERVAL):
                now = time.monotonic()
                self.look(min(now - then, _LONGEST_TICK))
                then = now

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def look(self, seconds: float) -> None:
        """After this long since the last look."""
        with self._lock:
            for seat, job in self._jobs.items():
                if latest := pulse.read(job.path):
                    moved = job.latest is None or job.latest.moves != latest.moves
                    job.latest, job.stuck = latest, 0 if moved else job.stuck + seconds
                    self._judge(seat, job, latest)

    def _judge(self, seat: Seat, job: _Job, latest: pulse.Pulse) -> None:
        call = latest.call or "a call into compiled code"  # which keeps even the pulse's thread from running
        stopping = self.stopping or bool(signals.requested)
        if job.stuck >= GRACE if stopping else 0 < self._timeout <= job.stuck:
            advice = "" if stopping else "; if it is only slow, raise --stall-timeout"
            reason = f"stalled: {call} did not return in {GRACE if stopping else self._timeout:g} s{advice}"
            job.fault, job.stuck = Fault(reason, latest.stack, stalled=True), 0
            self._workers.interrupt(seat, latest.pid)
        # Building a cohort's emulators is such a call, and may take a minute.
        elif not job.named and job.stuck >= _NAMED_AFTER * (1 if latest.call else 4):
            job.named = True
            then = f"It is ended at {self._timeout:g} s (--stall-timeout)." if self._timeout else "Ctrl-C ends it."
            self._note(f"{job.subject} has stalled: {call} has not returned for {job.stuck:.0f} s. {then}")
