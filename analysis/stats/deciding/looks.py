"""One family, from its pilots through its looks."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ablate_format.decide import Frozen, Terms
from analysis.data.results import FINAL_SCORES, Family, Results, Seed
from analysis.data.scores import Scored, charged
from analysis.errors import InputError
from analysis.stats.deciding.seeds import Place, Seeds
from analysis.stats.sequential import UNDECIDED, Look, Rule


@dataclass(frozen=True)
class Decision:
    """Where one arm stands against the baseline."""

    family: Family
    arm: str
    point: str | None  # at which it is decided; None until its pilots are in
    pilots: int  # the seeds that chose the points of its family
    margin: float | None  # None until the family's first look
    looks: Sequence[Look]
    next_look: int | None  # None once it has stopped
    lacking: Sequence[Place]  # its own runs and the baseline's that stand between it and that look
    more_seeds: int
    more_baseline_seeds: int
    held: Sequence[str]  # why more seeds alone would not bring that look

    @property
    def n(self) -> int:
        return self.looks[-1].n if self.looks else 0

    @property
    def open(self) -> bool:
        return self.next_look is not None

    @property
    def verdict(self) -> str:
        return (self.looks[-1].verdict if self.looks else None) or UNDECIDED


@dataclass(frozen=True)
class FamilyLooks:
    results: Results
    terms: Terms
    family: Family
    seeds: Seeds
    candidates: Mapping[str, Sequence[str]]  # by arm, the baseline too
    retired: Collection[str]  # arms that get no more seeds, and for which nothing waits
    comparisons: int
    random: float | None  # random play's return

    @cached_property
    def points(self) -> dict[str, str]:
        """Each arm's, if it is settled."""
        kept = self._stored.points if self._stored else {}
        chosen = {arm: kept[arm] if kept.get(arm) in own else self._choose(arm) for arm, own in self.candidates.items()}
        return {arm: point for arm, point in chosen.items() if point is not None}

    @cached_property
    def frozen(self) -> Frozen:
        points = {arm: point for arm, point in self.points.items() if arm not in self.retired}
        if self._stored and self._stored.best is not None:
            return self._stored.model_copy(update={"points": points})
        env, algo, point = self.family
        if (
            self.random is None
            and self.results.unit(env) == FINAL_SCORES
            and isinstance(self.terms.margin_of(env), str)
        ):
            raise InputError(
                f"the margin {self.terms.margin_of(env)} is a share of the span from random play, and {env} has no "
                "random score; give --margin in the score's units, or --reference or --score-range"
            )
        return Frozen(env=env, algo=algo, point=point, points=points, **({} if self._late else self._first_look()))

    @cached_property
    def fresh(self) -> dict[str, list[Scored]]:
        """Each arm's runs at its point that took no part in choosing it."""
        return {arm: runs for arm, (own, _) in self._pairs.items() if (runs := _runs(own))}

    @property
    def farthest(self) -> float:
        """How far from the best arm's mean any deciding run lies. The rule takes that to be about the reach."""
        scores = [each.score(self.terms.metric) for runs in self.fresh.values() for each in runs if not each.diverged]
        return (
            0.0 if self.frozen.best is None else max((abs(score - self.frozen.best) for score in scores), default=0.0)
        )

    def decisions(self) -> list[Decision]:
        looks, waiting = self._looks()
        return [self._decision(arm, looks[arm], waiting.get(arm, self._late)) for arm in looks]

    @cached_property
    def _stored(self) -> Frozen | None:
        return next((each for each in self.terms.frozen if (each.env, each.algo, each.point) == self.family), None)

    @cached_property
    def _pilot_count(self) -> int:
        return self.seeds.pilot_count(self.candidates)

    @cached_property
    def _pilot_seeds(self) -> set[Seed | None]:
        swept = [arm for arm, own in self.candidates.items() if len(own) > 1]
        return {place.seed for arm in swept for places in self._pilots(arm) for place in places}

    def _pilots(self, arm: str) -> list[list[Place]]:
        return [self.seeds.pilots(arm, point, self._pilot_count) for point in self.candidates[arm]]

    def _choose(self, arm: str) -> str | None:
        """The best mean over the pilots, or the first of equals."""
        if len(own := self.candidates[arm]) == 1:
            return own[0]
        pilots = self._pilots(arm)
        if not all(places and _complete(places) for places in pilots):
            return None
        return own[int(np.argmax(self.terms.sign * self._scores(pilots).mean(1)))]

    @cached_property
    def _pairs(self) -> dict[str, tuple[list[Place], list[Place]]]:
        """Each settled arm's places and the baseline's, once the baseline is settled too."""
        if (baseline := self.terms.baseline) not in self.points:
            return {}
        reference = baseline, self.points[baseline]
        return {
            arm: self.seeds.paired((arm, point), reference, self._pilot_seeds) for arm, point in self.points.items()
        }

    @cached_property
    def _late(self) -> list[str]:
        """The arms without which the margin and the reach cannot be frozen."""
        if self._stored and self._stored.best is not None:
            return []
        first, active = self.terms.looks[0], [arm for arm in self.candidates if arm not in self.retired]
        return [arm for arm in active if arm not in self._pairs or not _complete(self._pairs[arm][0][:first])]

    def _first_look(self) -> dict[str, float | None]:
        terms, sign = self.terms, self.terms.sign
        places = [own[: terms.looks[0]] for arm, (own, _) in self._pairs.items() if arm not in self.retired]
        gains = sign * self._scores(places)
        best, random = float(gains.mean(1).max()), self._untrained([each for own in places for each in _runs(own)])
        floor = math.inf if random is None else sign * random
        return {
            "best": sign * best,
            "random": random,
            "reach": max(best - min(floor, float(gains.min())), 0.0),
            "margin": terms.margin_in_units(self.family.env, best - floor),
        }

    def _untrained(self, runs: Sequence[Scored]) -> float | None:
        """Random play's score in the metric. Where it was not measured, the start of training stands in."""
        definition = self.terms.definition
        if definition and definition.steps_to is not None:
            return float(runs[0].budget)
        if definition is None and (self.random is not None or self.results.unit(self.family.env) == FINAL_SCORES):
            return self.random
        curves = [
            each.digest.metric_curves.get(self.terms.metric) if definition else each.digest.returns for each in runs
        ]
        starts = [curve[0] for curve in curves if curve is not None and np.isfinite(curve[0])]
        return float(np.mean(starts)) if starts else None

    def _looks(self) -> tuple[dict[str, list[Look]], dict[str, list[str]]]:
        """Each arm's looks so far; and for an arm that has all the runs of its next one, the arms that it waits for."""
        looks: dict[str, list[Look]] = {arm: [] for arm in self.candidates if arm != self.terms.baseline}
        waiting: dict[str, list[str]] = {}
        if self.frozen.margin is None or self.frozen.reach is None:
            return looks, waiting
        rule = Rule(self.terms.looks, self.comparisons, self.frozen.margin, self.frozen.reach)
        going, behind, seen = list(looks), list[str](), dict[str, list[Scored]]()
        for n in rule.looks:
            pairs = {arm: [places[:n] for places in self._pairs[arm]] for arm in going if arm in self._pairs}
            ready = {arm: pair for arm, pair in pairs.items() if all(map(_complete, pair))}
            behind += [arm for arm in going if arm not in ready and arm not in self.retired]
            seen |= {arm: _runs([*own, *theirs]) for arm, (own, theirs) in ready.items() if arm not in self.retired}
            going = []
            for arm, pair in ready.items():
                # A diverged run counts as the worst run so far, which is unknown while an arm is behind.
                if behind and any(each.diverged for places in pair for each in _runs(places)):
                    waiting[arm] = list(behind)
                    continue
                own, theirs = self._scores(pair, (each for runs in seen.values() for each in runs))
                looks[arm].append(rule.look(own - theirs, self.terms.sign))
                going += [] if looks[arm][-1].verdict else [arm]
        return looks, waiting

    def _scores(self, rows: Sequence[Sequence[Place]], others: Iterable[Scored] = ()) -> np.ndarray:
        """`[rows, seeds]`. A diverged run is charged from these runs and the `others`, never from later ones."""
        runs = [each for places in rows for each in _runs(places)]
        if any(each.diverged for each in runs):
            runs = charged({"": [*runs, *others]}, self.results, self.family.env)[""][: len(runs)]
        gains = self.terms.sign * np.array([each.score(self.terms.metric) for each in runs])
        # Only if every run diverged can one be left without a score.
        known = np.isfinite(gains)
        return self.terms.sign * np.where(known, gains, gains[known].min() if known.any() else 0).reshape(len(rows), -1)

    def _decision(self, arm: str, looks: list[Look], waits_for: Sequence[str]) -> Decision:
        stopped = arm in self.retired or (looks and looks[-1].verdict) or len(looks) == len(self.terms.looks)
        n = None if stopped else self.terms.looks[len(looks)]
        lacking: list[Place] = []
        more = [0, 0]
        for side, name in enumerate((arm, self.terms.baseline)) if n else ():
            if arm in self._pairs:
                wanted = self._pairs[arm][side][:n]
            elif name in self.points:
                alone = name, self.points[name]
                wanted = self.seeds.paired(alone, alone, self._pilot_seeds)[0][:n]
            else:
                wanted, more[side] = [place for places in self._pilots(name) for place in places], self.terms.looks[0]
            missing = [place for place in wanted if place.scored is None]
            lacking, more[side] = lacking + missing, more[side] + len(missing)
        held = [
            f"seed {place.seed} of {', '.join(filter(None, [place.arm, place.point]))}: {place.fault}"
            for place in lacking
            if place.fault
        ]
        if n and not lacking and waits_for:
            held.append(f"it waits for {', '.join(waits_for)}")
        settled = self.points.get(arm), self._pilot_count, self.frozen.margin
        return Decision(self.family, arm, *settled, looks, n, lacking, more[0], more[1], held)


def _complete(places: Iterable[Place]) -> bool:
    return all(place.scored is not None for place in places)


def _runs(places: Iterable[Place]) -> list[Scored]:
    return [place.scored for place in places if place.scored is not None]
