"""The answers and the audit as sentences, shared by the page and the terminal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import pandas as pd

from analysis.auditing.findings import Fault, Finding
from analysis.data.results import Family
from analysis.experiment import Experiment
from analysis.stats.aggregates import Pool
from analysis.text import numbers

Row = Mapping[str, Any]
_VERDICTS = {"better": "Better than", "worse": "Worse than"}


@dataclass(frozen=True)
class Complaint:
    """Findings of one kind with one remedy."""

    kind: str
    lines: list[str]
    remedy: str


def by_family(frame: pd.DataFrame) -> dict[Family, list[Row]]:
    rows: dict[Family, list[Row]] = {}
    for row in frame.to_dict("records"):
        rows.setdefault(Family(row.get("env", ""), row["algo"], row.get("point", "")), []).append(row)
    return rows


def answer(experiment: Experiment, comparisons: Sequence[Row]) -> str:
    """One family's verdicts on the final return."""
    label, tests = experiment.results.label, [row for row in comparisons if row["metric"] == "final"]
    if not tests:
        return "There is nothing to compare yet."
    baseline, sentences = label(experiment.baseline), []
    for verdict, opening in _VERDICTS.items():
        decided = sorted((row for row in tests if row["verdict"] == verdict), key=lambda row: -abs(row["difference"]))
        if names := [f"{label(row['arm'])} ({numbers.interval(row['difference'], sign='+')})" for row in decided]:
            sentences.append(f"{opening} {baseline}: {numbers.listing(names)}.")
    undecided = [row for row in tests if row["verdict"] == "undecided"]
    if sentences and undecided:
        if all(row["verdict"] != "better" for row in tests):
            sentences.insert(0, "No arm is shown to help.")
        sentences.append(f"Undecided: {numbers.listing(label(row['arm']) for row in undecided)}.")
    elif undecided:
        sentences.append(f"No arm is shown to be better or worse than {baseline}.")
        if needed := [row["seeds_needed"] for row in undecided if pd.notna(row["seeds_needed"])]:
            sentences.append(f"The clearest difference would take about {min(needed):,} seeds to show, if it is real.")
    return " ".join(sentences)


def pooled_answer(experiment: Experiment, pool: Pool, aggregates: Sequence[Row]) -> str:
    label = experiment.results.label
    iqms = {row["arm"]: row for row in aggregates if row["statistic"] == "iqm"}
    best = max(iqms, key=lambda arm: iqms[arm]["value"])
    shown = {arm: numbers.scaled(row["value"], row["low"], row["high"]) for arm, row in iqms.items()}
    sentence = f"{label(best)} has the highest interquartile mean (IQM) of the scaled scores, {shown[best]}"
    if best == experiment.baseline or experiment.baseline not in pool.finals:
        return f"{sentence}."
    doubt = "" if iqms[best]["low"] > iqms[experiment.baseline]["high"] else " The two intervals do not separate them."
    return f"{sentence}, against {shown[experiment.baseline]} for {label(experiment.baseline)}.{doubt}"


def overall(experiment: Experiment) -> list[str]:
    """For a study of many families: how often each arm won and lost."""
    label, verdicts = experiment.results.label, dict[str, Counter[str]]()
    for family, rows in by_family(experiment.comparisons).items():
        for row in rows:
            if row["metric"] == "final" and family in experiment.trained:
                verdicts.setdefault(row["arm"], Counter())[row["verdict"]] += 1
    return [
        f"{label(arm)} is better than {label(experiment.baseline)} in {counts['better']} of {counts.total()} "
        f"comparisons, worse in {counts['worse']} and undecided in {counts['undecided']}."
        for arm, counts in verdicts.items()
    ]


def scope(experiment: Experiment) -> str:
    results = experiment.results
    seeds = median(len(runs) for arms in experiment.trained.values() for runs in arms.values())
    envs = numbers.counted(len({family.env for family in experiment.trained}), "environment")
    arms = numbers.counted(len({run.arm for run in results.runs}), "arm")
    return f"{numbers.counted(len(results.runs), 'run')}: {arms} in {envs}, typically with n = {seeds:g} seeds."


def complaints(findings: Sequence[Finding]) -> list[Complaint]:
    """Families with the same fault in the same arms share a line."""
    places: dict[tuple[str, Fault], list[Family]] = {}
    for kind, family, fault in findings:
        places.setdefault((kind, fault), []).append(family)
    lines: dict[tuple[str, str], list[str]] = {}
    for (kind, fault), families in places.items():
        more = f" and {len(families) - 3} more" if len(families) > 4 else ""
        where = " / ".join(map(str, families[:3] if more else families)) + more
        line = f"{fault.what}: {where}; arm {', '.join(fault.arms)}; {fault.particulars}"
        lines.setdefault((kind, fault.remedy), []).append(line)
    return [Complaint(kind, texts, remedy) for (kind, remedy), texts in lines.items()]
