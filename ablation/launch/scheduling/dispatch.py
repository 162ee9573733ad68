"""Handing a launch's work to its workers until none is left, or until it must stop."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from ablation.launch.scheduling import stalls
from ablation.launch.scheduling.retries import RandomPolicy, Training, Work
from ablation.launch.workers import pulse, signals
from ablation.launch.workers.faults import Fault, attempt
from ablation.launch.workers.job import Workplace
from ablation.launch.workers.local import NoWorkersError, Seat, Workers
from ablation.launch.workers.progress import Tally
from ablation.store import leases

_TICK = 0.2  # seconds


class Dispatch:
    def __init__(self, work: Sequence[Work], workers: Workers, place: Workplace, tally: Tally, stall_timeout: float):
        self._queue, self._workers, self._place, self._tally = deque(work), workers, place, tally
        self._busy: dict[Seat, Work] = {}
        self._stalls = stalls.Stalls(place.root, workers, stall_timeout, tally.note)
        self._said_waiting = False

    def run(self, tell_workers_to_stop: Callable[[], None]) -> None:
        """Whatever ends this early, the workers save first, unless it is a second Ctrl-C."""
        with self._stalls.watching():
            self._run(tell_workers_to_stop)

    def _run(self, tell_workers_to_stop: Callable[[], None]) -> None:
        try:
            while (self._queue or self._busy) and not signals.requested:
                self._hand_out()
                self._take_back()
                self._withdraw()
        except NoWorkersError as error:
            self._tally.note(str(error))
            for work in self._queue:
                if isinstance(work, Training) and work.faults:
                    work.give_up(self._place, self._tally)
        except Exception:
            self._wind_down(tell_workers_to_stop)
            raise
        if self._busy:
            self._tally.note("Saving checkpoints. Press Ctrl-C again to stop without them.")
            self._wind_down(tell_workers_to_stop)

    def _hand_out(self) -> None:
        free = [seat for seat in self._workers.seats() if seat not in self._busy] if self._queue else []
        if not free:
            return
        if not leases.exists(self._place.root, self._place.lease):
            raise OSError(f"{self._place.root} was moved or emptied during the launch")
        taken = leases.claimed(self._place.root)
        for seat in free:
            work = next((work for work in self._queue if not taken.issuperset(work.keys())), None)
            if work is None:
                break
            self._queue.remove(work)
            self._busy[seat] = work
            path, perform = self._stalls.begin(seat, str(work)), partial(work.perform, self._place, seat)
            self._workers.submit(seat, partial(attempt, partial(pulse.beating, path, perform)))
        if not self._busy and not self._said_waiting:
            self._tally.note("Waiting for another launch, which is training the remaining runs")
            self._said_waiting = True

    def _take_back(self) -> None:
        for work, fault in self._collect():
            if fault and fault.full_disk:
                raise OSError(fault.full_disk, os.strerror(fault.full_disk))
            # A job that ends as the whole machine is told to stop is not at fault.
            if signals.requested and fault and fault.stalled:
                self._tally.note(f"A worker stopped without saving: {fault.reason}")
            elif not signals.requested:
                # Last in the queue, so that work which kills its workers cannot keep them from the rest.
                self._queue.extend(work.after(fault, self._place, self._tally))

    def _collect(self) -> list[tuple[Work, Fault | None]]:
        return [(self._busy.pop(seat), self._stalls.end(seat) or fault) for seat, fault in self._workers.collect(_TICK)]

    def _withdraw(self) -> None:
        """A worker that has ceased to take jobs would keep the one that it has not begun for ever."""
        seats = self._workers.seats() if self._busy else ()
        for seat in [seat for seat in self._busy if seat not in seats and not self._stalls.has_begun(seat)]:
            self._queue.appendleft(self._abandon(seat))

    def _abandon(self, seat: Seat) -> Work:
        self._stalls.end(seat)
        self._workers.abandon(seat)
        return self._busy.pop(seat)

    def _wind_down(self, tell_workers_to_stop: Callable[[], None]) -> None:
        tell_workers_to_stop()
        self._stalls.stopping, deadline = True, time.monotonic() + stalls.GRACE
        while self._busy:
            for seat, work in list(self._busy.items()):
                waiting = time.monotonic() > deadline and not self._stalls.has_begun(seat)
                if waiting or isinstance(work, RandomPolicy):  # it has nothing to save
                    self._abandon(seat)
            for _, fault in self._collect():
                if fault:
                    self._tally.note(f"A worker stopped without saving: {fault.reason}")
