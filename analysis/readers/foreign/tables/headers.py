"""What the columns of another tool's file stand for."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from analysis.errors import InputError, unknown
from analysis.readers.foreign.logs import RETURN, alternatives

# For each role, its names in groups. A name beats those of a later group; two of one group are ambiguous.
ALIASES = {
    "env": ["env environment envid envname environmentname task taskname game"],
    "algo": ["algo algorithm"],
    "arm": ["arm", "method variant condition treatment normalization normalizer", "agent model experiment expname"],
    "point": ["point"],
    "seed": ["seed randomseed", "run runid trial replicate repeat"],
    "step": [
        "step steps",
        "timestep timesteps globalstep totalsteps totaltimesteps envstep envsteps environmentsteps agentsteps "
        "envinteractions totalenvsteps numtimesteps timestepstotal",
        "frame frames",
    ],
    "episode": ["episode episodes"],
    "update": ["update updates iteration iterations epoch epochs"],
    "return": [
        "return returns reward rewards score scores episodereturn episodicreturn episodereward episodicreward "
        "totalreward epreturn epreward meanreturn meanreward averagereturn averagereward eprewmean",
        "success successrate",
        "r",
    ],
    "length": ["length episodelength episodiclength eplen", "l"],
    "status": ["status", "state"],
}
NAMES = ("env", "algo", "arm", "point", "seed")  # the roles that say which run a row belongs to
CLOCKS = ("step", "episode", "update")  # the roles that say when, the best first

_SPREAD = re.compile(
    r"std|stdev|stddev|deviation|sd|se|sem|stderr|err|error|var|variance|high|low|highest|lowest|best|worst|"
    r"max|min|maximum|minimum|upper|lower|ci|iqr|shaded|count|p\d+|q\d+|ci\d+"
)
_STATISTIC = re.compile(rf"avg|average|mean|median|iqm|{_SPREAD.pattern}")
_QUALIFIER = (
    "avg|average|mean|episode|episodic|ep|per|total|cumulative|sum|raw|final|last|charts|rollout|train|training"
)
_RETURN = "returns?|rewards?|rew|ret|scores?"
_TRAINING_RETURN = re.compile(rf"({_QUALIFIER})*({_RETURN})({_QUALIFIER})*")
_OTHER = rf"{_QUALIFIER}|eval|evaluation|test|median|iqm|running|moving|smoothed|env|metrics|stats"
_ANY_RETURN = re.compile(rf"({_OTHER})*({_RETURN})({_OTHER})*")
_MULTIPLES = {
    10**3: r"k|thousands?|1e3|10\^?3|1,?000s?",
    10**6: r"m|millions?|1e6|10\^?6|1,?000,?000",
    10**9: r"b|billions?|1e9|10\^?9",
}
_SEED = re.compile(r"(?:.*(?:seed|run|trial)|s|)(\d{1,40})|(?:seed|run|trial)(\d{1,40})\D+")
SEED_WITHIN = re.compile(r"(?<![a-z])seed[-_= ]?(\d{1,40})", re.IGNORECASE)


@functools.lru_cache(1024)
def key(header: str) -> str:
    """`Episode Return (raw)` as `episodereturn`."""
    return "".join(_words(re.sub(r"(?<=\S)\s*[(\[][^\d]*[)\]]\s*$", "", multiple(header)[0])))


def multiple(header: str) -> tuple[str, int]:
    """`Steps (M)` as `Steps` and a million."""
    text = unicodedata.normalize("NFKC", header).strip()
    for factor, words in _MULTIPLES.items():
        bracketed = rf"(.+?)\s*[(\[]\s*(?:in |[x*\N{{MULTIPLICATION SIGN}}]\s*)?(?:{words})\s*[)\]]"
        bare = rf"(.*(?:steps?|frames?|episodes?))[ _,]+(?:in )?(?:{words})|(?:{words})[ _](?:of )?(.*(?:steps|frames))"
        if len(text) < 80 and (match := re.fullmatch(f"{bracketed}|{bare}", text, re.IGNORECASE)):
            return next(filter(None, match.groups())), factor
    return header, 1


def is_spread(header: str) -> bool:
    """Such as `Return (std)` or `max_reward`, which are no run's score."""
    return "\N{PLUS-MINUS SIGN}" in header or any(map(_SPREAD.fullmatch, _words(header)))


def return_like(header: Sequence[str]) -> list[int]:
    """The columns such as `Avg Return` and `eval/episode_reward`, whose names have no other kind of word."""
    return [at for at, name in enumerate(header) if _ANY_RETURN.fullmatch(key(name)[:80]) and not is_spread(name)]


def measure(header: str) -> str:
    """Equal for the columns that hold the same kind of score."""
    name = "".join(_words(header))[:80]
    if name in ("r", "eprewmean") or _TRAINING_RETURN.fullmatch(name):
        return RETURN
    return name.replace("successrate", "success") + "%" * ("%" in header)


def roles(header: Sequence[str], aliases: Mapping[str, Sequence[str]] = ALIASES) -> dict[str, list[int]]:
    """For each role that the header has, the columns with its best name."""
    keys, found = [key(name) for name in header], {}
    for role, groups in aliases.items():
        for group in groups:
            names = group.split()
            columns = [column for column, name in enumerate(keys) if name in names]
            if role == "return":
                columns = [column for column in columns if not is_spread(header[column])]
            if columns:
                found[role] = columns
                break
    return found


def find(header: Sequence[str], name: str) -> list[int]:
    """The columns that `--column` means by `name`."""
    for each in alternatives(name):
        exact = [column for column, text in enumerate(header) if text.strip() == each]
        if columns := exact or [column for column, text in enumerate(header) if key(text) == key(each) != ""]:
            return columns
    return []


def assign(
    where: str | Path, header: Sequence[str], named: Mapping[str, str], known: Mapping[str, Sequence[int]] | None = None
) -> dict[str, int]:
    """Each role's column: the one `named`, or else that `known` from the tool, or else the one with the best name.

    A named column that the header lacks is an error, lest another be read instead. An empty name means none.
    """
    chosen: dict[str, Sequence[int]] = {role: find(header, name) for role, name in named.items() if name}
    for role in [role for role, columns in chosen.items() if not columns]:
        raise InputError(f"{where}: {unknown('column', named[role], [each.strip() for each in header if each])}")
    chosen = {role: columns for role, columns in (known or {}).items() if role not in named} | chosen
    taken = {column for columns in chosen.values() for column in columns}
    found = roles(["" if column in taken else name for column, name in enumerate(header)])
    chosen = {role: columns for role, columns in found.items() if role not in named} | chosen
    for role, columns in chosen.items():
        if len(columns) > 1:
            raise InputError(ambiguous(where, role, *(header[column] for column in columns[:2])))
    return {role: columns[0] for role, columns in chosen.items()}


def ambiguous(where: object, role: str, first: str, second: str) -> str:
    first, second = first.strip(), second.strip()
    mend = "remove one" if first == second else f"choose with --column '{role}={first}' or '{role}={second}'"
    return f"{where}: both {first!r} and {second!r} could be the {role}; {mend}"


def seed_columns(header: Sequence[str]) -> dict[int, int]:
    """A wide file's runs, as {column: seed}. Columns such as Avg, Std, High and Low are no seeds."""
    statistics = statistic_columns(header)
    seeds = {}
    for column, name in enumerate(header):
        if column in statistics or re.search(r"^[^a-z]*\d[.,]\d|\d[.,]\d+\W*$|^\s*-\d|^unnamed", name, re.I):
            continue
        words = _words(name)
        if match := SEED_WITHIN.search(name):
            seeds[column] = int(match[1])
        elif match := _SEED.fullmatch("".join(words)):
            seeds[column] = int(match[1] or match[2])
        elif (
            len(words) > 1
            and re.fullmatch(r"\d{1,40}", words[-1])
            and (statistics or "return" in roles([" ".join(words[:-1])]))
        ):
            seeds[column] = int(words[-1])
    return seeds


def statistic_columns(header: Sequence[str]) -> set[int]:
    return {
        column
        for column, name in enumerate(header)
        if any(map(_STATISTIC.fullmatch, _words(name))) and not re.search(r"(seed|run|trial)\d", "".join(_words(name)))
    }


def is_statistic(text: str) -> bool:
    """Whether it is nothing but the name of one, such as `Std. dev.` or `mean ± sd`."""
    words = [word for word in _words(text) if word not in ("standard", "dev", "of", "over", "across", "seeds", "runs")]
    return bool(words) and all(map(_STATISTIC.fullmatch, words))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())
