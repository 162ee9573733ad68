"""Everything that can be said about some results. Each part is computed when it is first asked for."""

from collections.abc import Mapping
from functools import cached_property
from typing import Unpack

import pandas as pd

from analysis.auditing import findings
from analysis.data.results import Family, Results
from analysis.data.scores import Arms, score_all
from analysis.errors import InputError, unknown
from analysis.readers import read
from analysis.readers.options import Options, Source, as_paths
from analysis.stats import aggregates, comparisons, factors, sweeps
from analysis.stats.aggregates import Pool, Scale


class Experiment:
    def __init__(self, results: Results, baseline: str | None = None, scales: Mapping[str, Scale] | None = None):
        if baseline is not None and baseline not in results.arms:
            raise unknown("baseline", baseline, results.arms)
        self.results, self.baseline, self._given_scales = results, baseline or results.baseline, scales

    @cached_property
    def trained(self) -> dict[Family, Arms]:
        return score_all(self.results)

    @cached_property
    def sweeps(self) -> dict[Family, sweeps.Sweep]:
        return sweeps.sweeps(self.trained)

    @cached_property
    def families(self) -> dict[Family, Arms]:
        """Those that were trained, and then each sweep at its best."""
        return self.trained | {family: arms for family, sweep in self.sweeps.items() if (arms := sweeps.tuned(sweep))}

    @cached_property
    def summary(self) -> pd.DataFrame:
        return comparisons.summary(self.results, self.families)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return comparisons.comparisons(self.families, self.baseline)

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        return sweeps.sensitivity(self.sweeps, self.families)

    @cached_property
    def factorial(self) -> pd.DataFrame:
        return factors.effects(self.results.factors, self.families)

    @property
    def scales(self) -> dict[str, Scale]:
        return self._scaled[0]

    @property
    def pools(self) -> list[Pool]:
        return self._pooled[0]

    @cached_property
    def aggregates(self) -> pd.DataFrame:
        return aggregates.aggregates(self.pools, self.baseline)

    @cached_property
    def profiles(self) -> pd.DataFrame:
        return aggregates.profiles(self.pools)

    @cached_property
    def findings(self) -> list[findings.Finding]:
        return findings.audit(self.results, self.trained, self.baseline)

    @cached_property
    def notes(self) -> list[str]:
        """What a reader should know that is no fault of the experiment."""
        remarks = findings.remarks(self.trained, self.baseline)
        return [*self.results.notes, *remarks, *self.left_out]

    @property
    def left_out(self) -> list[str]:
        """The environments that the aggregates lack, and why."""
        return self._scaled[1] + self._pooled[1]

    @cached_property
    def _scaled(self) -> tuple[dict[str, Scale], list[str]]:
        return aggregates.scales(self.results, self.trained, self._given_scales)

    @cached_property
    def _pooled(self) -> tuple[list[Pool], list[str]]:
        return aggregates.pools(self.families, self.scales)


def gather(source: Source, baseline: str | None = None, **options: Unpack[Options]) -> Experiment:
    results, anchors = read(source, options)
    return Experiment(results, baseline, None if anchors is None else {env: Scale(*at) for env, at in anchors.items()})


def require_runs(experiment: Experiment, source: Source) -> Experiment:
    if not experiment.results.runs:
        folder = as_paths(source)[0]
        raise InputError(f"{folder} has no finished run yet; see `ablate status {folder}`")
    return experiment
