"""The commands as Python calls. Bad input raises `InputError` before anything is written."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ablation.store.manifests import FINISHED
from ablation.store.status import COLUMNS, run_states


def run(
    study: str | Path,
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    device: str = "auto",
    cohort: int | None = None,
    seeds: int | Sequence[int] | None = None,
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    only: Mapping[str, Any] | None = None,
    report: bool = True,
) -> pd.DataFrame:
    """Train the runs of `study` that `out` lacks, and write the report. Returns `status(out)`.

    The arguments are those of `ablate run`, with `overrides={"train.lr": 1e-3}` for `--set` and
    `only={"arm": ["none", "rbs"]}` for `--only`. A run that fails does not raise: look at its status.
    """
    import analysis
    from ablation.launch.launch import prepare, train_missing
    from ablation.launch.progress import Silent

    launch = prepare(
        study,
        out=out,
        jobs=jobs,
        device=device,
        cohort=cohort,
        seeds=seeds,
        steps=steps,
        overrides=overrides,
        only=only,
    )
    train_missing(launch, Silent())
    states = status(launch.root)
    if report and states["status"].isin(FINISHED).any():
        analysis.report(launch.root)
    return states


def plan(
    study: str | Path,
    *,
    out: str | Path | None = None,
    seeds: int | Sequence[int] | None = None,
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    only: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """For each arm, how it differs from the baseline and how many of its runs are done and missing."""
    from ablation.launch.launch import prepare
    from ablation.launch.overview import overview

    return pd.DataFrame(overview(prepare(study, out=out, seeds=seeds, steps=steps, overrides=overrides, only=only)))


def status(folder: str | Path) -> pd.DataFrame:
    """A row for each run of a results folder: done, diverged, failed, running, interrupted or missing."""
    return pd.DataFrame(run_states(Path(folder)), columns=list(COLUMNS))
