"""Runs of one arm that had different settings, which must not be pooled as its seeds."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from analysis.errors import InputError
from analysis.readers.foreign.logs import Log, Reading
from analysis.readers.foreign.tables import headers
from analysis.text.numbers import listing

_SETTING = re.compile(
    r"(config|params?|hp|args|train)?((actor|critic|policy|value|pi|vf|q)?(lr|learningrate)|stepsize|gamma|discount(factor)?|"
    r"(gae)?lambda|lam|tau|(mini)?batchsize|n(um)?(envs|epochs|minibatches|layers)|numsteps|rolloutlength|"
    r"clip(range|coef|param|eps)?|maxgradnorm|(ent|entropy|vf|value)coeff?|weightdecay|hidden(size|dim|units)?|"
    r"width|depth|rewardscale|buffersize|replayratio|utd|optimi[sz]er|activation|architecture)"
)
_BOOKKEEPING = re.compile(
    r"host|node|machine|gpu|cpu|device|worker|user|author|date|day|time|duration|note|comment|remark|"
    r"return|reward|score|success|solved|done|length|steps|episodes|loss|unnamed"
)


def is_setting(column: str) -> bool:
    return bool(_SETTING.fullmatch(headers.key(column)))


def may_be_setting(column: str) -> bool:
    name = headers.key(column)
    return is_setting(column) or bool(name and not _BOOKKEEPING.search(name) and not headers.is_spread(column))


def separated(logs: Sequence[Log], reading: Reading) -> list[Log]:
    """A known setting that varies within an arm makes a sweep. Any other column that looks like one is refused."""
    if "point" in reading.columns or not any(log.settings for log in logs):
        return list(logs)
    studies: dict[tuple[str, str], list[Log]] = {}
    for log in logs:
        algo = log.names.get("algo", "") if "arm" in log.names else ""
        studies.setdefault((log.names.get("env", ""), algo), []).append(log)
    swept = [_swept(study, reading) for study in studies.values()]
    for study in swept:
        _refuse_unknown(study)
    return [log for study in swept for log in study]


def _swept(logs: Sequence[Log], reading: Reading) -> list[Log]:
    varied = []
    for column in filter(is_setting, dict.fromkeys(column for log in logs for column in log.settings)):
        levels = [counts for counts in _levels(logs, column) if len(counts) > 1]
        seeds = Counter((_arm(log), log.names.get("seed")) for log in logs)
        if any(max(counts.values()) > 1 for counts in levels) or (levels and max(seeds.values()) > 1):
            varied.append(column)
        elif levels:
            reading.note_once(
                f"The column {column!r} has another value for each run, and these are pooled.",
                f"If it is a setting, give --column {f'point={column}'!r}",
            )
    if not varied:
        return list(logs)
    shared = all(column in log.settings for log in logs for column in varied)
    reading.note_once(
        f"The runs of an arm differ in {listing(map(repr, varied))}, "
        + ("which is read as a sweep." if shared else "and each value is read as an arm."),
        "To pool them, give --column point=",
    )
    separate = []
    for log in logs:
        for column in varied:
            reading.tallies[log.origin].columns.pop(column, None)
        point = ",".join(f"{column}={log.settings[column]}" for column in varied if column in log.settings)
        role = "arm" if "arm" in log.names else "algo"
        if shared:
            names = {"point": ",".join(filter(None, [log.names.get("point"), point]))}
        else:  # an arm without the setting would have no point in common with the others
            names = {role: log.names[role] + f" ({point})" * bool(point)}
        separate.append(replace(log, names={**log.names, **names}))
    return separate


def _refuse_unknown(logs: Sequence[Log]) -> None:
    """A column looks like a setting if every arm has the same few values in it, each for several runs."""
    for column in dict.fromkeys(column for log in logs for column in log.settings if not is_setting(column)):
        first, *others = levels = _levels(logs, column)
        crossed = len(first) > 1 and "" not in first and all(counts.keys() == first.keys() for counts in others)
        if crossed and all(min(counts.values()) > 1 for counts in levels):
            raise InputError(
                f"{logs[0].path}: the runs of an arm differ in {column!r} ({listing(first, most=4)}). If it is a "
                f"setting, give --column {f'point={column}'!r}; to pool them, give --column point="
            )


def _levels(logs: Sequence[Log], column: str) -> list[Counter[str]]:
    """For each arm, the number of runs with each value."""
    levels: dict[tuple[str | None, ...], Counter[str]] = {}
    for log in logs:
        levels.setdefault(_arm(log), Counter())[log.settings.get(column, "")] += 1
    return list(levels.values())


def _arm(log: Log) -> tuple[str | None, ...]:
    return tuple(map(log.names.get, ("algo", "arm", "point")))
