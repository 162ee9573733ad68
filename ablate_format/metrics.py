"""The `[metrics]` table: scores of a run besides its return."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from ablate_format.errors import InputError, about, unknown

BUILT_IN = {"final": "final return", "auc": "mean over training", "evaluation": "evaluation return"}
WINDOW = 20  # the episodes whose mean must reach a `steps_to` threshold

_TAKEN = (*BUILT_IN, "env", "algo", "arm", "point", "seed", "status", "budget", "run", "step", "return", "length")
_FORMS = '{ info = "is_success" } or { steps_to = 475 }'

Value = TypeVar("Value")


class Metric(BaseModel):
    """Exactly one of `info` and `steps_to` is set."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    info: str | None = None
    """This key of the environment's `info` at each episode's last step, averaged like the return. `"stats.distance"`
    reaches into a nested dict. Only runs that are trained with it record it."""
    steps_to: float | dict[str, float] | None = None
    """The first step at which the mean of the last 20 episodes reaches this return, or the budget if it never does.
    Lower is better. A table gives one return for each environment. It can be added to a finished study."""
    better: Literal["higher", "lower"] = "higher"
    """The direction of an `info` metric."""

    @property
    def sign(self) -> int:
        """Times this, higher is better."""
        return -1 if self.better == "lower" or self.steps_to is not None else 1

    def threshold(self, env: str) -> float | None:
        return self.steps_to.get(env) if isinstance(self.steps_to, dict) else self.steps_to


def parse_metrics(table: object, envs: Collection[str]) -> dict[str, Metric]:
    if not isinstance(table, Mapping):
        raise InputError(f"metrics: must be a table of names, each with {_FORMS}")
    metrics: dict[str, Metric] = {}
    for name, entry in table.items():
        with about(f"metrics.{name}"):
            if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]{0,39}", name)):
                raise InputError("a metric's name is up to 40 letters, digits, - and _; rename it")
            if name.casefold() in {each.casefold() for each in (*_TAKEN, *metrics)}:
                raise InputError("a score or column already has this name; rename it")
            metrics[name] = _metric(entry, envs)
    return metrics


def by_env(value: object, envs: Collection[str], parse: Callable[[object], Value]) -> Value | dict[str, Value]:
    """One value for all the environments, or a table with one for each."""
    if not isinstance(value, Mapping):
        return parse(value)
    for env in value:
        if env not in envs:
            raise unknown("environment", str(env), envs)
    parsed = {}
    for env in envs:
        if env not in value:
            raise InputError(f"the table has no value for {env}; add one")
        with about(env):
            parsed[env] = parse(value[env])
    return parsed


def finite(value: Any) -> float | None:
    """`value` if it is a finite number. Text and booleans are none."""
    try:
        return float(value) if not isinstance(value, bool) and math.isfinite(value) else None
    except (TypeError, OverflowError):
        return None


def _metric(entry: object, envs: Collection[str]) -> Metric:
    if not isinstance(entry, Mapping):
        raise InputError(f"must be {_FORMS}, not {entry!r}")
    for key in entry:
        if key not in Metric.model_fields:
            raise unknown("key", str(key), Metric.model_fields)
    if ("info" in entry) == ("steps_to" in entry):
        raise InputError(f"needs either info or steps_to, as in {_FORMS}")
    if "steps_to" in entry:
        if entry.get("better", "lower") != "lower":
            raise InputError("fewer steps are always better; remove `better`")
        with about("steps_to"):
            return Metric(steps_to=by_env(entry["steps_to"], envs, _threshold), better="lower")
    key, better = entry["info"], entry.get("better", "higher")
    # The key becomes part of a column's name in episodes.csv.
    if not (isinstance(key, str) and key.strip() and key.isprintable()) or set(key) & set(',"'):
        raise InputError(f"info: must be a key of the environment's info, without commas or quotes, not {key!r}")
    if better not in ("higher", "lower"):
        raise InputError(f'better: must be "higher" or "lower", not {better!r}')
    return Metric(info=key, better=better)


def _threshold(value: object) -> float:
    if (number := finite(value)) is None:
        raise InputError(f"must be a return to reach, such as 475, or a table of them by environment, not {value!r}")
    return number
