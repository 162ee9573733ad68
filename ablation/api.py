"""The commands as Python calls. Bad input raises `InputError` before anything is written."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import pandas as pd

from ablation.launch.options import Options, StudyOptions
from ablation.store.status import COLUMNS, run_states

Study = str | Path | Mapping[str, Any]
Keywords = ParamSpec("Keywords")


def _keywords_of(
    options: Callable[Keywords, StudyOptions],
) -> Callable[[Callable[..., pd.DataFrame]], Callable[Concatenate[Study, Keywords], pd.DataFrame]]:
    """Give a call's `**options` their names, for `help()`, for type checkers, and to refuse any other."""

    def add(call: Callable[..., pd.DataFrame]) -> Callable[Concatenate[Study, Keywords], pd.DataFrame]:
        own = inspect.signature(call)
        signature = own.replace(parameters=[own.parameters["study"], *inspect.signature(options).parameters.values()])

        @functools.wraps(call)
        def checked(*arguments: Any, **keywords: Any) -> pd.DataFrame:
            signature.bind(*arguments, **keywords)
            return call(*arguments, **keywords)

        vars(checked)["__signature__"] = signature
        return checked

    return add


@_keywords_of(Options)
def run(study: Study, **options: Any) -> pd.DataFrame:
    """Train the runs of `study` that `out` lacks, and write the report. Returns `status(out)`.

    `study` is a file, a bundled name, or a dict with the same keys, in which a class or function may stand for
    `file.py:Name`. A dict's `out` is results/study by default.
    The arguments are those of `ablate run`, with `overrides={"train.lr": 1e-3}` for `--set` and
    `only={"arm": ["none", "rbs"]}` for `--only`. A run that fails does not raise: look at its status.
    With `jobs=1` it trains in the calling process. A signal takes effect once checkpoints are saved.
    """
    from ablation.launch.launch import prepare
    from ablation.launch.rounds import train
    from ablation.launch.workers.progress import Silent

    launch = prepare(study, **options)
    train(launch, Silent(), in_process=launch.options.jobs == 1)
    if launch.options.report:
        import analysis

        launch.report(analysis.report)
    return status(launch.root)


@_keywords_of(StudyOptions)
def plan(study: Study, **options: Any) -> pd.DataFrame:
    """For each arm, how it differs from the baseline and how many of its runs are done and missing.

    For a study that decides, `missing` is the least that it takes and `missing_at_most` the most.
    """
    from ablation.launch.launch import prepare
    from ablation.launch.planning.overview import overview
    from ablation.launch.rounds import outlook

    launch = prepare(study, **options, report=False)
    return pd.DataFrame(overview(launch.grid, outlook(launch)))


def status(folder: str | Path) -> pd.DataFrame:
    """A row for each run of a results folder: done, diverged, damaged, failed, running, interrupted or missing."""
    return pd.DataFrame(run_states(Path(folder)), columns=list(COLUMNS))
