"""The commands as Python calls. Bad input raises `InputError` before anything is written."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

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
    checkpoint_every: float | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    tensorboard: bool = False,
) -> pd.DataFrame:
    """Train the runs of `study` that `out` lacks, and write the report. Returns `status(out)`.

    The arguments are those of `ablate run`, with `overrides={"train.lr": 1e-3}` for `--set` and
    `only={"arm": ["none", "rbs"]}` for `--only`. A run that fails does not raise: look at its status.
    With `jobs=1` it trains in the calling process. A signal takes effect once checkpoints are saved.
    """
    import analysis
    from ablation.launch.launch import prepare, train_missing
    from ablation.launch.workers.progress import Silent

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
        checkpoint_every=checkpoint_every,
        shard=shard,
        scheduler=scheduler,
        tensorboard=tensorboard,
    )
    train_missing(launch, Silent(), in_process=jobs == 1)
    if report:
        launch.report(analysis.report)
    return status(launch.root)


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
    from ablation.launch.planning.overview import overview

    launch = prepare(study, out=out, seeds=seeds, steps=steps, overrides=overrides, only=only)
    return pd.DataFrame(overview(launch.grid, launch.selected, launch.missing()))


def status(folder: str | Path) -> pd.DataFrame:
    """A row for each run of a results folder: done, diverged, failed, running, interrupted or missing."""
    return pd.DataFrame(run_states(Path(folder)), columns=list(COLUMNS))
