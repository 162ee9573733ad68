"""Which runs are an arm's pilots, and which its looks take, in what order."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ablate_format.decide import PILOTS, Terms
from analysis.data.results import Family, Results, Seed
from analysis.data.scores import Arms, Scored


class Place(NamedTuple):
    """A run that the rule wants. No other run can take its place."""

    arm: str
    point: str
    seed: Seed | None  # None where any further seed will do
    scored: Scored | None = None  # if the rule can use it
    fault: str = ""  # why not, unless it is just not finished
    trainable: bool = True  # whether training it could help


class Seeds:
    """The runs of one environment and algorithm.

    A study that decides has its seeds in its terms. In any other source they are taken in their own order.
    """

    def __init__(self, results: Results, trained: Mapping[Family, Arms], env: str, algo: str, terms: Terms):
        self._terms, self._steps = terms, terms.steps[env]
        self._planned = (terms.pilots, terms.deciding_seeds) if terms.seeds else None
        self._places: dict[tuple[str, str], dict[Seed, Place]] = {}
        for run in results.unfinished:
            if run.family[:2] == (env, algo):
                pending = run.status.startswith(("not started", "still running"))
                self._add(Place(run.arm, run.family.point, run.seed, fault="" if pending else run.status))
        self.finished: dict[str, list[str]] = {}  # by arm: the points at which it has a finished run
        for family, arms in trained.items():
            for arm, runs in arms.items() if family[:2] == (env, algo) else ():
                self.finished.setdefault(arm, []).append(family.point)
                for each in runs:
                    self._add(self._finished(each))

    @property
    def points(self) -> dict[str, list[str]]:
        """By arm: those at which it has any run."""
        found: dict[str, list[str]] = {}
        for arm, point in sorted(self._places):
            found.setdefault(arm, []).append(point)
        # An arm's runs from before it was swept are no point of its sweep.
        return {arm: [point for point in own if point] or own for arm, own in found.items()}

    def pilot_count(self, candidates: Mapping[str, Sequence[str]]) -> int:
        if self._planned:
            return len(self._planned[0])
        counts = [len(self._places[arm, point]) for arm, own in candidates.items() if len(own) > 1 for point in own]
        return min(PILOTS, *counts) if counts else 0

    def pilots(self, arm: str, point: str, count: int) -> list[Place]:
        return self._at(arm, point, self._planned[0] if self._planned else self._own(arm, point)[:count])

    def paired(
        self, arm: tuple[str, str], baseline: tuple[str, str], pilots: Collection[Seed | None]
    ) -> tuple[list[Place], list[Place]]:
        """The places of an arm and of the baseline, each at its point, side by side up to the cap."""
        if self._planned:
            return self._at(*arm, self._planned[1]), self._at(*baseline, self._planned[1])
        # Runs with unrelated seeds are independent, so any pairing that ignores their scores is valid.
        own, theirs = orders = [[seed for seed in self._own(*side) if seed not in pilots] for side in (arm, baseline)]
        if 2 * len(set(own) & set(theirs)) > min(len(own), len(theirs)):
            orders = [sorted({*own, *theirs}, key=_natural)] * 2
        cap = self._terms.max_seeds
        padded = [[*order, *[None] * cap][:cap] for order in orders]
        return self._at(*arm, padded[0]), self._at(*baseline, padded[1])

    def _own(self, arm: str, point: str) -> list[Seed]:
        return sorted(self._places.get((arm, point), ()), key=_natural)

    def _at(self, arm: str, point: str, seeds: Iterable[Seed | None]) -> list[Place]:
        known = self._places.get((arm, point), {})
        return [known[seed] if seed is not None and seed in known else Place(arm, point, seed) for seed in seeds]

    def _add(self, place: Place) -> None:
        assert place.seed is not None
        self._places.setdefault((place.arm, place.point), {})[place.seed] = place

    def _finished(self, each: Scored) -> Place:
        place = Place(each.run.arm, each.run.family.point, each.run.seed)
        if each.budget < self._steps:
            return place
        if each.diverged or math.isfinite(each.score(self._terms.metric)):
            return place._replace(scored=each)
        return place._replace(fault=f"done, but has no score for {self._terms.metric}", trainable=False)


def _natural(seed: Seed) -> tuple[bool, list[Seed]]:
    """`run-9` comes before `run-10`, so that further runs go to the end."""
    if isinstance(seed, int):
        return False, [seed]
    return True, [*(int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", seed))), seed]
