"""From sources to results: our folders, packed copies of them, and other tools' logs."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path

from analysis.data.results import STEPS, Family, Results, Seed
from analysis.errors import InputError, unknown
from analysis.readers.foreign.cells import MARKS
from analysis.readers.foreign.headers import ALIASES
from analysis.readers.foreign.imported import read_logs
from analysis.readers.foreign.logs import Reading, to_results
from analysis.readers.foreign.paths import Pattern
from analysis.readers.native import read_native
from analysis.readers.packed import INDEX, read_packed


def read_results(
    sources: Sequence[Path],
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    pool_repeats: bool = False,
    skip: Sequence[Path] = (),
) -> Results:
    """The runs of all the `sources` as one study. The files in `skip` are no logs, even if a source holds them."""
    reading = Reading(columns or {}, decimal, pool_repeats, [])
    for role in reading.columns.keys() - ALIASES.keys():
        raise InputError(f"--column: {unknown('role', role, ALIASES)}")
    if decimal not in (None, *MARKS):
        raise InputError(f"--decimal: {unknown('mark', str(decimal), MARKS)}")
    if not sources:
        raise InputError("there is no source to read")
    compiled = None if pattern is None else Pattern(pattern)

    parts, logs, foreign = [], [], []
    for source in sources:
        _require_exists(source)
        if (source / "study.json").is_file() and (source / INDEX).is_file():
            raise InputError(f"{source} holds both a study and a packed copy; move one of them out")
        if (source / "study.json").is_file():
            parts.append((source, read_native(source)))
        elif (source / INDEX).is_file():
            parts.append((source, read_packed(source)))
        else:
            logs += read_logs(source, compiled, reading, [path.resolve() for path in skip])
            foreign.append(source)
    if foreign:
        name = " + ".join(source.stem if source.is_file() else source.resolve().name for source in foreign)
        parts.append((foreign[0], to_results(name, logs, reading.notes)))
    return parts[0][1] if len(parts) == 1 else _merged(parts)


def _require_exists(source: Path) -> None:
    if not source.exists():
        beside = [path.name for path in source.parent.iterdir()] if source.parent.is_dir() else []
        mend = "".join(
            f"; did you mean {source.parent / name}?" for name in difflib.get_close_matches(source.name, beside, 1)
        )
        raise InputError(f"{source} is not a results folder or a log: it does not exist{mend}")


def _merged(parts: Sequence[tuple[Path, Results]]) -> Results:
    """Such as the shards of one study. Where they differ, the earlier source decides."""
    owners: dict[tuple[Family, str, Seed], int] = {}
    units: dict[str, tuple[str, Path]] = {}
    for index, (source, part) in enumerate(parts):
        for run in part.runs:
            if (owner := owners.setdefault((run.family, run.arm, run.seed), index)) != index:
                which = f"{run.family}, arm {run.arm}, seed {run.seed}"
                raise InputError(f"{parts[owner][0]} and {source} hold the same run ({which}); leave one out")
            unit, other = units.setdefault(run.family.env, (part.unit(run.family.env), source))
            if unit != part.unit(run.family.env):
                raise InputError(f"{other} and {source} do not count the same unit in {run.family.env}")
    every = [part for _, part in parts]
    unfinished = {run[:3]: run for part in every for run in part.unfinished if run[:3] not in owners}
    return Results(
        name=" + ".join(dict.fromkeys(part.name for part in every)),
        baseline=every[0].baseline,
        arms=list(dict.fromkeys(arm for part in every for arm in part.arms)),
        runs=[run for part in every for run in part.runs],
        unfinished=list(unfinished.values()),
        random={env: score for part in every[::-1] for env, score in part.random.items()},
        labels={arm: label for part in every[::-1] for arm, label in part.labels.items()},
        factors=next((part.factors for part in every if part.factors), {}),
        units={env: unit for env, (unit, _) in units.items() if unit != STEPS},
        notes=[note for part in every for note in part.notes],
    )
