"""What the columns of another tool's file stand for."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from analysis.errors import InputError, unknown

# For each role, its names in groups. A name beats those of a later group; two of one group are ambiguous.
ALIASES = {
    "env": ["env environment envid envname environmentname task taskname game"],
    "algo": ["algo algorithm"],
    "arm": ["arm", "method variant condition treatment normalization normalizer", "agent model experiment expname"],
    "point": ["point"],
    "seed": ["seed randomseed", "run runid trial replicate repeat"],
    "step": [
        "step steps",
        "timestep timesteps globalstep totalsteps totaltimesteps envstep envsteps environmentsteps agentsteps",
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
    "status": ["status"],
}
NAMES = ("env", "algo", "arm", "point", "seed")  # the roles that say which run a row belongs to
CLOCKS = ("step", "episode", "update")  # the roles that say when, the best first

_STATISTIC = re.compile(
    r"avg|average|mean|median|std|stdev|stddev|deviation|sd|sem|stderr|var|variance|high|low|highest|lowest|"
    r"max|min|maximum|minimum|upper|lower|ci|iqm|count|p\d+|q\d+|ci\d+"
)
_SEED = re.compile(r"(?:.*(?:seed|run|trial)|s|)(\d+)|(?:seed|run|trial)(\d+)\D+")


@functools.lru_cache(1024)
def key(header: str) -> str:
    """`Episode Return (raw)` as `episodereturn`."""
    return "".join(_words(re.sub(r"(?<=\S)\s*[(\[][^\d]*[)\]]\s*$", "", header)))


def roles(header: Sequence[str], aliases: Mapping[str, Sequence[str]] = ALIASES) -> dict[str, list[int]]:
    """For each role that the header has, the columns with its best name."""
    keys, found = [key(name) for name in header], {}
    for role, groups in aliases.items():
        for group in groups:
            names = group.split()
            if columns := [column for column, name in enumerate(keys) if name in names]:
                found[role] = columns
                break
    return found


def assign(where: str | Path, header: Sequence[str], named: Mapping[str, str]) -> dict[str, int]:
    """Each role's column. A `named` column that the header lacks is an error, lest another be read instead."""
    keys, chosen = [key(name) for name in header], {}
    for role, name in named.items():
        chosen[role] = [column for column, each in enumerate(header) if each.strip() == name] or [
            column for column, each in enumerate(keys) if each == key(name)
        ]
        if not chosen[role]:
            raise InputError(f"{where}: {unknown('column', name, [each.strip() for each in header])}")
    taken = {column for columns in chosen.values() for column in columns}
    chosen = roles(["" if column in taken else name for column, name in enumerate(header)]) | chosen
    for role, columns in chosen.items():
        if len(columns) > 1:
            first, second = (header[column].strip() for column in columns[:2])
            mend = "remove one" if first == second else f"choose with --column '{role}={first}'"
            raise InputError(f"{where}: both {first!r} and {second!r} could be the {role}; {mend}")
    return {role: columns[0] for role, columns in chosen.items()}


def seed_columns(header: Sequence[str]) -> dict[int, int]:
    """A wide file's runs, as {column: seed}. Columns such as Avg, Std, High and Low are no seeds."""
    statistics = statistic_columns(header)
    seeds = {}
    for column, name in enumerate(header):
        if column in statistics or re.search(r"\d[.,]\d|^\s*-\d|^unnamed", name, re.IGNORECASE):
            continue
        words = _words(name)
        if match := _SEED.fullmatch("".join(words)):
            seeds[column] = int(match[1] or match[2])
        elif len(words) > 1 and words[-1].isdecimal() and (statistics or "return" in roles([" ".join(words[:-1])])):
            seeds[column] = int(words[-1])
    return seeds


def statistic_columns(header: Sequence[str]) -> set[int]:
    return {
        column
        for column, name in enumerate(header)
        if any(map(_STATISTIC.fullmatch, _words(name))) and not re.search(r"(seed|run|trial)\d", "".join(_words(name)))
    }


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())
