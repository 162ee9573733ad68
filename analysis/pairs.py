"""One arm against another, as a comparison that was planned alone."""

from dataclasses import dataclass

import pandas as pd

from analysis import exhibits, tables, wording
from analysis.auditing import Finding
from analysis.errors import InputError, unknown
from analysis.evidence import Evidence
from analysis.markup import Table


@dataclass(frozen=True)
class Pair:
    comparisons: pd.DataFrame
    tables: list[Table]
    findings: list[Finding]  # those that concern either arm


def compare_pair(everything: Evidence, arm: str, baseline: str) -> Pair:
    for name in (arm, baseline):
        if name not in everything.results.arms:
            raise unknown("arm", name, everything.results.arms)
    if arm == baseline:
        raise InputError(f"{arm!r} is named twice; give two arms")
    evidence = Evidence(everything.results, baseline)
    # The other arms are scored too, so that a diverged run counts as it does in the report.
    pairs = {
        family: {name: arms[name] for name in (arm, baseline)}
        for family, arms in evidence.families.items()
        if arm in arms and baseline in arms
    }
    if (comparisons := tables.comparisons(pairs, baseline)).empty:
        raise InputError(f"{arm!r} and {baseline!r} have no environment in which both have a finished run")
    summary = wording.by_family(tables.summary(evidence.results, pairs))
    shown = [
        exhibits.pair(evidence, family, summary[family], rows)
        for family, rows in wording.by_family(comparisons).items()
    ]
    return Pair(comparisons, shown, [each for each in evidence.findings if {arm, baseline} & set(each.fault.arms)])
