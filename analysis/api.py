"""The analysis as Python calls. Each takes a results folder, and bad input raises `InputError`."""

from pathlib import Path

import pandas as pd

from analysis import tables
from analysis.reader import read_results
from analysis.reporting import choose_baseline, write_report
from analysis.scores import score_all

_EPISODES = ["env", "algo", "arm", "point", "seed", "status", "step", "return", "length"]


def load(source: str | Path) -> pd.DataFrame:
    """A row for each episode of each done or diverged run."""
    frames = [
        run.episodes().assign(
            **run.family._asdict(),
            arm=run.arm,
            seed=run.seed,
            status="done" if run.diverged_at is None else "diverged",
        )
        for run in read_results(Path(source)).runs
    ]
    return pd.concat(frames, ignore_index=True)[_EPISODES] if frames else pd.DataFrame(columns=_EPISODES)


def summary(source: str | Path) -> pd.DataFrame:
    """The rows of summary.csv: each arm's scores, with 95% intervals."""
    results = read_results(Path(source))
    return tables.summary(results, score_all(results))


def comparisons(source: str | Path, *, baseline: str | None = None) -> pd.DataFrame:
    """The rows of comparisons.csv: each arm against the baseline."""
    results = read_results(Path(source))
    return tables.comparisons(score_all(results), choose_baseline(results, baseline))


def report(source: str | Path, *, out: str | Path | None = None, baseline: str | None = None) -> pd.DataFrame:
    """Write the figures, tables and index.html to `out`, by default `source`/report. Returns the summary."""
    return write_report(Path(source), None if out is None else Path(out), baseline).summary
