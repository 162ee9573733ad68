"""The findings as text, shared by the page and the terminal."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from analysis.results import Family, Results
from analysis.scores import Arms

HEADERS = ("arm", "n", "final return [95%]", "difference [95%]", "adjusted p", "verdict")


@dataclass(frozen=True)
class Section:
    """One family's final returns, each against the baseline's."""

    family: Family
    title: str
    answer: str
    rows: Sequence[Sequence[str]]  # under `HEADERS`


def section(family: Family, summary: pd.DataFrame, comparisons: pd.DataFrame, baseline: str) -> Section:
    scores, tests = _final(summary, family), _final(comparisons, family)
    rows = []
    for arm, score in scores.items():
        against = "", "", "baseline" if arm == baseline else ""
        if test := tests.get(arm):
            p = "" if math.isnan(test["p_adjusted"]) else f"{test['p_adjusted']:.2g}"
            against = _interval(test["difference"], test["low"], test["high"], sign="+"), p, test["verdict"]
        n = f"{score['n']} ({score['diverged']} diverged)" if score["diverged"] else str(score["n"])
        rows.append((arm, n, _interval(score["mean"], score["low"], score["high"]), *against))

    random = next(iter(scores.values()))["random"]
    title = str(family) + ("" if math.isnan(random) else f" (random policy: {_interval(random)})")
    verdicts = [
        f"{opening} {', '.join(arms)}."
        for verdict, opening in [
            ("better", f"Better than {baseline}:"),
            ("worse", f"Worse than {baseline}:"),
            ("undecided", "Undecided:"),
        ]
        if (arms := [arm for arm, test in tests.items() if test["verdict"] == verdict])
    ]
    return Section(family, title, " ".join(verdicts) or "There is nothing to compare yet.", rows)


def notes(results: Results, families: Mapping[Family, Arms], baseline: str) -> list[str]:
    """Every run that the tables leave out or treat specially, and every arm that changes more than normalizers."""
    seeds: dict[tuple[Family, str, str], list[int]] = {}
    for run in results.unfinished:
        seeds.setdefault((run.family, run.arm, f"Left out, {run.status}"), []).append(run.seed)
    for family, arms in families.items():
        for arm, runs in arms.items():
            for each in runs:
                if math.isnan(each.final):
                    seeds.setdefault((family, arm, "Left out, no episode ended"), []).append(each.run.seed)
                elif each.run.diverged_at is not None:
                    seeds.setdefault((family, arm, "Diverged, and scored as the worst"), []).append(each.run.seed)

    # Arms with the same seeds in the same state share a line.
    arms_of: dict[tuple[Family, str, str], list[str]] = {}
    for (family, arm, what), listed in seeds.items():
        arms_of.setdefault((family, what, _ranges(listed)), []).append(arm)
    lines = [
        f"{what}: {family}; arm {', '.join(names)}; seed {span}" for (family, what, span), names in arms_of.items()
    ]
    for family, arms in families.items():
        if baseline not in arms:
            lines.append(f"No comparisons for {family}: the baseline, {baseline}, has no finished run")
            continue
        theirs = arms[baseline][0].run.train
        for arm, runs in arms.items():
            ours = runs[0].run.train
            if changes := [f"{key} = {ours[key]}" for key in ours if ours[key] != theirs.get(key, ours[key])]:
                lines.append(
                    f"Trained with other settings than the baseline: {family}; arm {arm}; {', '.join(changes)}"
                )
    return lines


def _final(table: pd.DataFrame, family: Family) -> dict[str, dict[str, Any]]:
    chosen = (table[["env", "algo", "point", "metric"]] == [*family, "final"]).all(axis=1)
    return {row["arm"]: row for row in table[chosen].to_dict("records")}


def _interval(mean: float, low: float = math.nan, high: float = math.nan, sign: str = "") -> str:
    """All three to the same decimal place, with three significant digits in the largest."""
    if math.isnan(mean):
        return ""
    size = max(abs(value) for value in (mean, low, high) if not math.isnan(value))
    places = max(2 - math.floor(math.log10(size)), 0) if size else 0
    form = f".{places}f" if places <= 6 and size < 1e9 else ".2e"
    return f"{mean:{sign}{form}}" + ("" if math.isnan(low) else f" [{low:{form}}, {high:{form}}]")


def _ranges(seeds: list[int]) -> str:
    """[0, 1, 2, 5] as "0-2, 5"."""
    spans: list[list[int]] = []
    for seed in sorted(seeds):
        if spans and spans[-1][1] == seed - 1:
            spans[-1][1] = seed
        else:
            spans.append([seed, seed])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
