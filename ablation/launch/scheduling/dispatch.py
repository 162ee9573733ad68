"""Handing a launch's work to its workers until none is left, or until it must stop."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from ablation.launch.scheduling.retries import RandomPolicy, Training, Work
from ablation.launch.workers import signals
from ablation.launch.workers.faults import attempt
from ablation.launch.workers.job import Workplace
from ablation.launch.workers.local import NoWorkersError, Seat, Workers
from ablation.launch.workers.progress import Tally
from ablation.store import leases

_TICK = 0.2  # seconds


class Dispatch:
    def __init__(self, work: Sequence[Work], workers: Workers, place: Workplace, tally: Tally):
        self._queue, self._workers, self._place, self._tally = deque(work), workers, place, tally
        self._busy: dict[Seat, Work] = {}
        self._said_waiting = False

    def run(self, tell_workers_to_stop: Callable[[], None]) -> None:
        """Whatever ends this early, the workers save first, unless it is a second Ctrl-C."""
        try:
            while (self._queue or self._busy) and not signals.requested:
                self._hand_out()
                self._take_back()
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
            self._workers.submit(seat, partial(attempt, partial(work.perform, self._place, seat)))
        if not self._busy and not self._said_waiting:
            self._tally.note("Waiting for another launch, which is training the remaining runs")
            self._said_waiting = True

    def _take_back(self) -> None:
        ended = [(self._busy.pop(seat), fault) for seat, fault in self._workers.collect(_TICK)]
        for work, fault in ended:
            if fault and fault.full_disk:
                raise OSError(fault.full_disk, os.strerror(fault.full_disk))
            # A job that ends as the whole machine is told to stop is not at fault.
            if not signals.requested:
                # Last in the queue, so that work which kills its workers cannot keep them from the rest.
                self._queue.extend(work.after(fault, self._place, self._tally))

    def _wind_down(self, tell_workers_to_stop: Callable[[], None]) -> None:
        tell_workers_to_stop()
        for seat, work in list(self._busy.items()):
            if isinstance(work, RandomPolicy):  # it has nothing to save
                self._workers.abandon(seat)
                del self._busy[seat]
        while self._busy:
            for seat, fault in self._workers.collect(_TICK):
                del self._busy[seat]
                if fault:
                    self._tally.note(f"A worker stopped without saving: {fault.reason}")
