"""The `[decide]` table, and decide.json: the terms on which seeds are added until each arm has a verdict."""

import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from ablate_format.errors import InputError, about, unknown
from ablate_format.metrics import BUILT_IN, Metric, by_env, finite
from ablate_format.points import candidates

TERMS = "decide.json"
LOOKS = (16, 32, 64, 96, 128, 192, 256)
PILOTS = 8  # the seeds that choose each arm's point, where a study does not list them
MOST_SEEDS = 10_000


def looks(max_seeds: int) -> list[int]:
    """The numbers of seeds at which the rule looks."""
    return [*(n for n in LOOKS if n < max_seeds), max_seeds]


def _one_margin(value: object) -> float | str:
    share = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", value) if isinstance(value, str) else None
    if share and 0 < (percent := round(float(share[1]), 10)) <= 100:
        return f"{percent:.10f}".rstrip("0").rstrip(".") + "%"
    if (number := finite(value)) is not None and number > 0:
        return number
    raise InputError(
        f'must be a share of the span from random play to the best arm, above "0%" and up to "100%", '
        f"or a positive number in the metric's units, not {value!r}"
    )


Margin = Annotated[float | str, AfterValidator(_one_margin)]  # such as 25.0 or "10%"


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Decide(_Stored):
    """The `[decide]` table."""

    margin: Margin | dict[str, Margin] = "10%"
    """The largest difference that you do not care about. A percentage is a share of the span from random play to the
    best arm at the first look, and a number is in the metric's units. A table gives one for each environment."""
    max_seeds: Annotated[int, Field(ge=2, le=MOST_SEEDS)] = LOOKS[-1]
    """The cap on an arm's seeds, which is the last look."""
    metric: str = "final"
    """`final`, `auc`, `evaluation` or a name in `[metrics]`."""

    @property
    def looks(self) -> list[int]:
        return looks(self.max_seeds)

    def margin_of(self, env: str) -> float | str:
        return self.margin[env] if isinstance(self.margin, dict) else self.margin

    def margin_in_units(self, env: str, span: float) -> float:
        """`span` is how far the best arm is ahead of random play. If it is not ahead, a share of that is nothing."""
        margin = self.margin_of(env)
        return float(margin[:-1]) / 100 * max(span, 0.0) if isinstance(margin, str) else margin


def parse_decide(table: object, envs: Collection[str], metrics: Collection[str] = ()) -> Decide:
    """`metrics` has the names in `[metrics]`."""
    if not isinstance(table, Mapping):
        raise InputError(f"decide: must be a table, which may be empty: write [decide], not {table!r}")
    for key in table:
        if key not in Decide.model_fields:
            raise InputError(f"decide: {unknown('key', str(key), Decide.model_fields)}")
    given = Decide().model_dump() | dict(table)
    with about("decide.margin"):
        margin = by_env(given["margin"], envs, _one_margin)
    cap = finite(given["max_seeds"])
    if cap is None or not cap.is_integer() or not 2 <= cap <= MOST_SEEDS:
        limits = f"from 2 to {MOST_SEEDS:,} (equivalence takes about 96)"
        raise InputError(f"decide.max_seeds: must be a whole number {limits}, not {given['max_seeds']!r}")
    if given["metric"] not in (known := [*BUILT_IN, *metrics]):
        raise InputError(f"decide.metric: {unknown('metric', str(given['metric']), known)}")
    return Decide(margin=margin, max_seeds=int(cap), metric=given["metric"])


def typed_margin(text: str) -> object:
    """A margin from the command line, for `parse_decide`: `25`, `10%` or `CartPole-v1=25,Acrobot-v1=5%`."""
    if "=" in text:
        entries = (entry.rpartition("=") for entry in text.split(","))
        return {env.strip(): typed_margin(value) for env, _, value in entries}
    try:
        return float(text)
    except ValueError:
        return text


class Frozen(_Stored):
    """What one family's pilots and first look settled. Scores are in the metric's own units and direction."""

    env: str
    algo: str
    point: str
    points: dict[str, str]  # by arm: the point at which it is decided
    # The rest is None until the first look.
    best: FiniteFloat | None = None  # the best arm's mean
    random: FiniteFloat | None = None  # random play's score, or what stood in for it
    reach: Annotated[FiniteFloat, Field(ge=0)] | None = None  # how far below `best` a run can collapse
    margin: Annotated[FiniteFloat, Field(ge=0)] | None = None


class Terms(Decide):
    """decide.json."""

    format: Literal[1] = 1
    definition: Metric | None = None  # of `metric`, unless it is built in
    baseline: str
    points: dict[str, list[str]]  # by arm, the baseline too; `[""]` without a sweep
    dropped: list[str] = Field(default_factory=list)  # arms that were once among them
    steps: dict[str, int]  # by environment
    algos: list[str]
    seeds: list[int]  # the study's: the pilots if it tunes, else the first to decide; none for other sources
    frozen: list[Frozen] = Field(default_factory=list)
    changes: list[str] = Field(default_factory=list)  # each a clause, such as "the margin went from 10% to 25"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.baseline not in self.points:
            raise ValueError("the baseline is not among the arms")
        if isinstance(self.margin, dict) and self.steps.keys() - self.margin.keys():
            raise ValueError("an environment has no margin")
        if self.metric not in BUILT_IN and self.definition is None:
            raise ValueError("the metric is not defined")
        return self

    @property
    def arms(self) -> list[str]:
        """Those that are compared with the baseline."""
        return [arm for arm in self.points if arm != self.baseline]

    @property
    def comparisons(self) -> int:
        """How many verdicts share a family's 5%. Dropping an arm does not give its share back."""
        return len(self.arms) + len(self.dropped)

    @property
    def sign(self) -> int:
        return self.definition.sign if self.definition else 1

    @property
    def candidates(self) -> dict[str, dict[str, list[str]]]:
        """By the point of each family that is decided, and by arm: the points that its pilots choose from."""
        return candidates(self.points)

    @property
    def pilots(self) -> list[int]:
        """The seeds that an arm with several candidates runs at each of them."""
        tunes = any(len(own) > 1 for arms in self.candidates.values() for own in arms.values())
        return sorted(self.seeds) if tunes else []

    @property
    def deciding_seeds(self) -> list[int]:
        """In the order in which the looks take them. None is a pilot."""
        listed = set(self.seeds)
        further = (seed for seed in itertools.count() if seed not in listed)
        return list(itertools.islice(itertools.chain([] if self.pilots else sorted(listed), further), self.max_seeds))

    def revised(self, new: "Terms", renamed: Mapping[str, str] | None = None) -> "Terms":
        """The terms `new`, with the record of how they differ from these, and whatever is frozen and still holds.

        `renamed` has the new name of each arm that is the same under another name.
        """
        old = self.renamed(renamed or {})
        dropped = [arm for arm in [*old.dropped, *old.points] if arm not in new.points]
        same_scores = (old.metric, old.definition) == (new.metric, new.definition) and old._same_seeds(new)
        frozen, families = [], new.candidates
        for each in old.frozen if same_scores else ():
            if each.point in families and each.algo in new.algos and new.steps.get(each.env) == old.steps[each.env]:
                kept = {arm: point for arm, point in each.points.items() if old.points[arm] == new.points.get(arm)}
                margin = each.margin
                if each.best is not None:
                    span = 0.0 if each.random is None else new.sign * (each.best - each.random)
                    margin = new.margin_in_units(each.env, span)
                frozen.append(each.model_copy(update={"points": kept, "margin": margin}))
        changes = [*old.changes, *old._differences(new)]
        return new.model_copy(update={"dropped": dropped, "frozen": frozen, "changes": changes})

    def renamed(self, names: Mapping[str, str]) -> "Terms":
        """The same terms, with these arms under their new names."""
        frozen = [
            each.model_copy(update={"points": {names.get(arm, arm): point for arm, point in each.points.items()}})
            for each in self.frozen
        ]
        points = {names.get(arm, arm): own for arm, own in self.points.items()}
        baseline = names.get(self.baseline, self.baseline)
        return self.model_copy(update={"baseline": baseline, "points": points, "frozen": frozen})

    def _same_seeds(self, new: "Terms") -> bool:
        in_order = all(ours == theirs for ours, theirs in zip(self.deciding_seeds, new.deciding_seeds, strict=False))
        return in_order and self.pilots == new.pilots

    def _differences(self, new: "Terms") -> Iterator[str]:
        envs = [env for env in new.steps if env in self.steps]
        pairs: dict[str, tuple[object, object]] = {
            "the metric": (self.metric, new.metric),
            "the baseline": (self.baseline, new.baseline),
            "the cap on seeds": (self.max_seeds, new.max_seeds),
            **{f"the budget of {env}": (self.steps[env], new.steps[env]) for env in envs},
        }
        if isinstance(self.margin, dict) or isinstance(new.margin, dict):
            pairs |= {f"the margin of {env}": (self.margin_of(env), new.margin_of(env)) for env in envs}
        else:
            pairs["the margin"] = self.margin, new.margin
        for term, (before, after) in pairs.items():
            if before != after:
                yield f"{term} went from {_shown(before)} to {_shown(after)}"
        if self.metric == new.metric and self.definition != new.definition:
            yield f"the metric {self.metric} was redefined"
        if not self._same_seeds(new):
            yield "the pilot seeds or the order of the seeds changed"
        for arm in self.points | new.points:
            if arm not in self.points or arm not in new.points:
                yield f"the arm {arm} was {'added' if arm in new.points else 'dropped'}"
            elif self.points[arm] != new.points[arm]:
                yield f"the sweep of {arm} changed"


def terms_of(
    decide: Decide,
    metrics: Mapping[str, Metric],
    *,
    baseline: str,
    points: Mapping[str, Collection[str]],
    steps: Mapping[str, int],
    algos: Sequence[str],
    seeds: Sequence[int],
) -> Terms:
    """A study's terms, before anything is frozen."""
    if len(points) < 2:
        raise InputError(f"decide: there is no arm to compare with the baseline, {baseline}; add one")
    return Terms(
        **{key: getattr(decide, key) for key in Decide.model_fields},
        definition=metrics.get(decide.metric),
        baseline=baseline,
        points={arm: sorted(set(own)) for arm, own in points.items()},
        steps=dict(steps),
        algos=list(algos),
        seeds=list(seeds),
    )


def read_terms(root: Path) -> Terms | None:
    """Those of a results folder, if it has any."""
    path = root / TERMS
    try:
        terms = Terms.model_validate(json.loads(path.read_bytes()))
        if terms.seeds:
            return terms
        cause = "it has no seeds"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
    except (OSError, ValueError) as error:
        cause = str(error)
    raise InputError(f"{path} cannot be read ({cause}); restore it, or remove it to decide on new terms")


def _shown(value: object) -> str:
    return f"{value:,.10g}" if isinstance(value, int | float) else str(value)
