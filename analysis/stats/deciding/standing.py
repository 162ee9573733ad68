"""Where every arm of some results stands. Training in rounds and the report both ask here, so they agree."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from ablate_format.decide import Terms
from ablate_format.points import candidates, is_tuned, tuned_point
from analysis.data.results import Family, Results
from analysis.data.scores import Arms
from analysis.stats.deciding.looks import Decision, FamilyLooks
from analysis.stats.deciding.seeds import Seeds
from analysis.stats.sequential import UNDECIDED

_LOOKS = ["env", "algo", "arm", "point", "metric", "n", "difference", "low", "high", "margin", "verdict"]
_MOST_NAMED = 3


class Needed(NamedTuple):
    env: str
    algo: str
    arm: str
    point: str
    seed: int


@dataclass(frozen=True)
class Standing:
    terms: Terms  # with all that is frozen by now
    decisions: Sequence[Decision]
    tuned: Mapping[Family, Arms]  # each tuned family in which every arm has fresh runs, with those alone
    notes: Sequence[str]

    @property
    def needed(self) -> list[Needed]:
        """The runs that some arm's pilots or next look lack, the failed ones too."""
        runs = (
            Needed(*each.family[:2], place.arm, place.point, place.seed)
            for each in self.decisions
            for place in each.lacking
            if place.trainable and isinstance(place.seed, int)
        )
        return list(dict.fromkeys(runs))


def looks_frame(found: Standing | None) -> pd.DataFrame:
    rows = (
        [
            (
                *each.family[:2],
                each.arm,
                each.family.point,
                found.terms.metric,
                *look[:4],
                each.margin,
                look.verdict or UNDECIDED,
            )
            for each in found.decisions
            for look in each.looks
        ]
        if found
        else []
    )
    return pd.DataFrame(rows, columns=_LOOKS)


def standing(
    results: Results,
    trained: Mapping[Family, Arms],
    terms: Terms,
    random: Mapping[str, float],
    tasks: Iterable[tuple[str, str]],
) -> Standing:
    """In the environments and algorithms `tasks`. `random` has random play's return, by environment."""
    families = [
        each
        for env, algo in tasks
        if env in terms.steps and algo in terms.algos
        for each in _families(results, Seeds(results, trained, env, algo, terms), terms, env, algo, random.get(env))
    ]
    decisions = [decision for each in families for decision in each.decisions()]
    tuned = {
        each.family: each.fresh
        for each in families
        if is_tuned(each.family.point) and each.candidates.keys() - each.retired <= each.fresh.keys()
    }
    notes = [*(note for each in families for note in _assumptions(each)), *_held(decisions)]
    frozen = {(each.env, each.algo, each.point): each for each in [*terms.frozen, *(one.frozen for one in families)]}
    return Standing(
        terms.model_copy(update={"frozen": list(frozen.values())}), decisions, tuned, list(dict.fromkeys(notes))
    )


def _families(
    results: Results, seeds: Seeds, terms: Terms, env: str, algo: str, random: float | None
) -> Iterator[FamilyLooks]:
    planned = bool(terms.seeds)
    present = terms.points if planned else {arm: own for arm, own in seeds.points.items() if arm in terms.points}
    for point, arms in candidates(present).items():
        if terms.baseline not in arms:
            continue
        # An arm that was run and is outside the terms keeps its looks, and its share of the 5%.
        outside = {
            arm: [at for at in sorted(own) if point in (at, tuned_point(at))]
            for arm, own in seeds.finished.items()
            if arm not in terms.points
        }
        retired = {arm: own for arm, own in outside.items() if own}
        count = len({*arms, *retired, *(terms.dropped if planned else ())}) - 1
        if count:
            ordered = {arm: own for arm in [*terms.points, *retired] if (own := arms.get(arm) or retired.get(arm))}
            yield FamilyLooks(results, terms, Family(env, algo, point), seeds, ordered, retired.keys(), count, random)


def _assumptions(family: FamilyLooks) -> Iterator[str]:
    frozen, terms, env = family.frozen, family.terms, family.family.env
    if frozen.best is None:
        return
    measured = terms.definition.steps_to is not None if terms.definition else family.random is not None
    if frozen.random is None:
        yield f"{env} has no random score, so the intervals allow for no collapse below the first look's lowest score"
    elif not measured:
        yield f"{env} has no random score for {terms.metric}, so deciding takes the start of training for random play"
    if frozen.reach is not None and family.farthest > 2 * frozen.reach:
        yield (
            f"{family.family}: a run lies {family.farthest:.4g} from the best arm's mean, and the intervals allow for "
            f"rare runs only {frozen.reach:.4g} away, so they may be too narrow"
        )
    if frozen.margin is not None and math.isclose(frozen.margin, 0):
        yield (
            f"{family.family}: no arm was ahead of random play at the first look, so the margin is 0 and no arm can "
            "be equivalent; give the margin in the metric's units"
        )


def _held(decisions: Sequence[Decision]) -> Iterator[str]:
    arms: dict[tuple[Family, tuple[str, ...]], list[str]] = {}
    for each in decisions:
        if each.held:
            arms.setdefault((each.family, tuple(each.held)), []).append(each.arm)
    for (family, causes), names in arms.items():
        rest = [f"and {len(causes) - _MOST_NAMED} more"] if len(causes) > _MOST_NAMED else []
        why = "; ".join([*causes[:_MOST_NAMED], *rest])
        yield f"{family}: the next look of {', '.join(names)} is held open ({why})"
