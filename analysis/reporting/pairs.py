"""One arm against another, as a comparison that was planned alone."""

from dataclasses import dataclass

import pandas as pd

from analysis.auditing.findings import Finding
from analysis.errors import InputError, unknown
from analysis.experiment import Experiment
from analysis.reporting import prose, tables
from analysis.stats import comparisons
from analysis.text.escaping import Table


@dataclass(frozen=True)
class Pair:
    comparisons: pd.DataFrame
    tables: list[Table]
    findings: list[Finding]  # those that concern either arm


def compare_pair(everything: Experiment, arm: str, baseline: str) -> Pair:
    for name in (arm, baseline):
        if name not in everything.results.arms:
            raise unknown("arm", name, everything.results.arms)
    if arm == baseline:
        raise InputError(f"{arm!r} is named twice; give two arms")
    experiment = Experiment(everything.results, baseline)
    # The other arms are scored too, so that a diverged run counts as it does in the report.
    pairs = {
        family: {name: arms[name] for name in (arm, baseline)}
        for family, arms in experiment.families.items()
        if arm in arms and baseline in arms
    }
    if (compared := comparisons.comparisons(pairs, baseline)).empty:
        raise InputError(f"{arm!r} and {baseline!r} have no environment in which both have a finished run")
    summary = prose.by_family(comparisons.summary(experiment.results, pairs))
    shown = [
        tables.pair(experiment, family, summary[family], rows) for family, rows in prose.by_family(compared).items()
    ]
    return Pair(compared, shown, [each for each in experiment.findings if {arm, baseline} & set(each.fault.arms)])
