"""Everything that can be said about some results. Each part is computed when it is first asked for."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict, Unpack

import pandas as pd

from analysis.auditing import findings
from analysis.data.results import Family, Random, Results
from analysis.data.scores import Arms, score_all
from analysis.errors import InputError, unknown
from analysis.readers import read_results
from analysis.readers.reference import read_reference
from analysis.stats import aggregates, comparisons, factors, sweeps
from analysis.stats.aggregates import Pool, Scale

Source = str | Path | Sequence[str | Path]


class Options(TypedDict, total=False):
    """The options of `ablate report` that say how to read and scale the scores."""

    pattern: str | None  # such as "{arm}/{env}.csv"
    columns: Mapping[str, str] | None  # such as {"return": "success"}
    decimal: str | None  # "point" or "comma"
    pool_repeats: bool
    reference: str | Path | None
    score_range: tuple[float, float] | None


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


def as_paths(source: Source) -> list[Path]:
    return [Path(source)] if isinstance(source, str | os.PathLike) else [Path(each) for each in source]


def gather(source: Source, baseline: str | None = None, **options: Unpack[Options]) -> Experiment:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(str(unknown("option", name, Options.__annotations__)))
    reference, span, decimal = options.get("reference"), options.get("score_range"), options.get("decimal")
    if reference and span:
        raise InputError("--reference and --score-range both set the scale; give one")
    if span and not -math.inf < span[0] < span[1] < math.inf:
        raise InputError(f"--score-range needs a low and a higher score, not {span[0]:g} and {span[1]:g}")
    results = read_results(
        as_paths(source),
        options.get("pattern"),
        options.get("columns"),
        decimal,
        options.get("pool_repeats", False),
        skip=[Path(reference)] if reference else [],
    )
    envs = dict.fromkeys(run.family.env for run in results.runs)
    scales = dict.fromkeys(envs, Scale(*span, "score range")) if span else None
    if reference:
        rows = read_reference(Path(reference), envs, decimal)
        # A random policy that was measured under the study's own protocol beats a published one.
        random = {env: Random(score) for env, (score, _) in rows.items() if not math.isnan(score)} | dict(
            results.random
        )
        if lacking := [env for env in rows if env not in random]:
            raise InputError(f"{reference} has no random score for {lacking[0]}; add a column 'random'")
        results = replace(results, random=random)
        scales = {env: Scale(random[env].mean, score, "reference") for env, (_, score) in rows.items()}
    return Experiment(results, baseline, scales)


def require_runs(experiment: Experiment, source: Source) -> Experiment:
    if not experiment.results.runs:
        folder = as_paths(source)[0]
        raise InputError(f"{folder} has no finished run yet; see `ablate status {folder}`")
    return experiment
