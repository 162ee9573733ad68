"""A table of each environment's random and reference score, such as game,random,human."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from analysis.data.results import Random, Results
from analysis.errors import InputError
from analysis.readers.foreign import limits
from analysis.readers.foreign.tables import cells, headers
from analysis.readers.foreign.tables.delimited import read_text
from analysis.readers.options import Options

Anchors = dict[str, tuple[float, float, str]]  # by environment: the scores that count as 0 and 1, and their origin

_ALIASES = {
    "env": headers.ALIASES["env"],
    "random": ["random randomscore", "min low"],
    "reference": ["reference referencescore", "human humanscore expert target best max high", "score"],
}


def anchored(results: Results, options: Options) -> tuple[Results, Anchors | None]:
    """The results with the random scores of `--reference`, and the scales that it or `--score-range` gives."""
    envs = dict.fromkeys(run.family.env for run in results.runs)
    if span := options.get("score_range"):
        return results, dict.fromkeys(envs, (*span, "score range"))
    if not (reference := options.get("reference")):
        return results, None
    rows = read_reference(Path(reference), envs, results.random, options.get("decimal"))
    # A random policy that was measured under the study's own protocol beats a published one.
    random = {env: Random(score) for env, (score, _) in rows.items() if not math.isnan(score)} | dict(results.random)
    anchors = {env: (random[env].mean, score, "reference") for env, (_, score) in rows.items()}
    return replace(results, random=random), anchors


def read_reference(
    path: Path, envs: Collection[str], measured: Collection[str], decimal: str | None
) -> dict[str, tuple[float, float]]:
    """The random score, or NaN, and the reference score of those of `envs` that have a row.

    Those that are `measured` have a random score already. Other environments' rows may have gaps.
    """
    text = read_text(path)
    found = text.find_header(lambda header: int({"env", "reference"} <= set(headers.roles(header, _ALIASES))))
    if found is None:
        raise InputError(f"{path}, line 1: expected a header such as env,random,reference or game,random,human")
    sheet = text.sheet(*found)
    roles = headers.roles(sheet.header, _ALIASES)
    for role, columns in roles.items():
        if len(columns) > 1:
            raise InputError(f"{path}, line {found[0] + 1}: two columns could be the {role}; remove one")
    cells.check_ending(sheet)
    columns = [*roles.get("random", ()), *roles["reference"]]
    scores = cells.numbers(sheet, columns, decimal)

    exact: dict[str, int] = {}
    loose: dict[str, list[int]] = {}
    for row, name in enumerate(map(cells.name, sheet.cells[:, roles["env"][0]])):
        if not name:
            raise sheet.error(row, "the row has no environment")
        if (first := exact.setdefault(name.casefold(), row)) != row:
            raise sheet.error(row, f"{name} has a row already, in line {sheet.lines[first]}")
        loose.setdefault(_game(name), []).append(row)
    matched = {}
    for env in envs:
        rows = [exact[env.casefold()]] if env.casefold() in exact else loose.get(_game(env), [])
        if len(rows) > 1:
            raise sheet.error(rows[1], f"this row and line {sheet.lines[rows[0]]} both fit {env}; use its exact name")
        if not rows:
            continue
        if "random" not in roles and env not in measured:
            raise InputError(f"{path} has no random score for {env}; add a column 'random'")
        for column, score in zip(columns, scores[:, rows[0]], strict=True):
            spare = env in measured and column != columns[-1]
            if not math.isfinite(score) and not spare:
                fault = "is not finite" if math.isinf(score) else "is empty"
                cell = f"the cell under {sheet.header[column].strip()!r} for {env}"
                raise sheet.error(rows[0], f"{cell} {fault}; fill it in, or remove the row to leave {env} unscaled")
            if abs(score) > limits.LARGEST_SCORE and math.isfinite(score):
                raise sheet.error(rows[0], f"a score above the limit of {limits.LARGEST_SCORE:g}")
        matched[env] = float(scores[0, rows[0]]) if "random" in roles else math.nan, float(scores[-1, rows[0]])
    return matched


def _game(env: str) -> str:
    """ALE/MsPacman-v5, MsPacmanNoFrameskip-v4 and ms_pacman are one game."""
    return headers.key(re.sub(r"^ale[/_]|(noframeskip|deterministic)?-v\d+$", "", env, flags=re.IGNORECASE))
