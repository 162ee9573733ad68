"""The pieces of a launch, and what is left of each after a worker has had it.

A piece is tried again after a fault, from its checkpoints. A cohort is halved until the runs at fault are alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ablation.envs.lookup import EnvSource
from ablation.launch import stored, worker
from ablation.launch.cohorts import Cohort
from ablation.launch.faults import Fault
from ablation.launch.pool import Seat
from ablation.launch.progress import Tally
from ablation.store import leases
from ablation.store.writer import mark_failed
from ablation.study.specs import RunSpec

MOST_FAULTS = 3  # in a row, with no new checkpoint between them


@dataclass(frozen=True, eq=False)
class Training:
    cohort: Cohort
    faults: tuple[Fault, ...] = ()  # since the last checkpoint

    def keys(self) -> list[str]:
        return [stored.key_of(run) for run in self.cohort.runs]

    def perform(self, place: worker.Workplace, seat: Seat) -> None:
        worker.train_cohort(self.cohort, place, seat)

    def after(self, fault: Fault | None, place: worker.Workplace, tally: Tally) -> list["Work"]:
        unfinished = stored.unfinished(place.root, self.cohort.runs)
        tally.ended({*self.keys()} - {stored.key_of(run) for run in unfinished})
        by_start: dict[int, list[RunSpec]] = {}
        for run in unfinished:
            by_start.setdefault(stored.start_of(place.root, run), []).append(run)
        left: list[Work] = []
        for start, runs in by_start.items():
            cohort, faults = Cohort(runs, self.cohort.source, start), () if start > self.cohort.start else self.faults
            left += Training(cohort, (*faults, fault))._retries(place, tally) if fault else [Training(cohort, faults)]
        return left

    def _retries(self, place: worker.Workplace, tally: Tally) -> Sequence["Training"]:
        runs, died = self.cohort.runs, self.faults[-1].traceback is None
        if len(runs) == 1 and len(self.faults) >= MOST_FAULTS and self.give_up(place, tally):
            return []
        if died:
            tally.note(f"A worker was lost. Its cohort of {len(runs)} goes on from step {self.cohort.start:,}.")
        # A first death is more likely the machine's doing than a run's, and halves train more slowly.
        if len(runs) == 1 or (died and len(self.faults) == 1):
            return [self]
        halves = runs[: len(runs) // 2], runs[len(runs) // 2 :]
        return [replace(self, cohort=replace(self.cohort, runs=half)) for half in halves]

    def give_up(self, place: worker.Workplace, tally: Tally) -> bool:
        """Mark the runs as failed by their last fault. False if another launch has them by now."""
        fault = self.faults[-1]
        with leases.claim(place.root, place.study, self.keys()) as keys:
            for run in stored.unfinished(place.root, [run for run in self.cohort.runs if stored.key_of(run) in keys]):
                mark_failed(stored.folder_of(place.root, run), place.manifest(run), fault.reason, fault.traceback)
                tally.note(f"{stored.key_of(run)} failed: {fault.reason}")
        tally.ended(keys)
        return bool(keys)


@dataclass(frozen=True, eq=False)
class RandomPolicy:
    env: str
    source: EnvSource
    protocol: dict[str, Any]
    faults: int = 0

    def keys(self) -> list[str]:
        return [stored.random_policy_key(self.env)]

    def perform(self, place: worker.Workplace, seat: Seat) -> None:
        worker.score_random_policy(self.env, self.source, self.protocol, place)

    def after(self, fault: Fault | None, place: worker.Workplace, tally: Tally) -> list["Work"]:
        if score := stored.random_policy(place.root, self.env, self.protocol):
            if score["mean"] is None:
                tally.note(f"The random policy has no score on {self.env}: its episodes never end, or are not finite.")
            return []
        if fault and self.faults + 1 >= MOST_FAULTS:
            tally.note(f"The random policy could not play {self.env}: {fault.reason}")
            return []
        return [replace(self, faults=self.faults + (fault is not None))]


Work = Training | RandomPolicy
