"""The numbers behind the curves, as frames to draw one's own figures from."""

import numpy as np
import pandas as pd

from analysis.data.digest import BINS, bin_ends
from analysis.data.results import FINAL_SCORES
from analysis.experiment import Experiment

_RUN = ["env", "algo", "arm", "point", "seed", "status"]


def curves(experiment: Experiment) -> pd.DataFrame:
    """A row for each run and fiftieth of the budget, as the figures take them, and again for the tuned points."""
    results, keys, budgets, series = experiment.results, [], [], []
    for family, arms in experiment.families.items():
        for arm, runs in arms.items() if results.unit(family.env) != FINAL_SCORES else ():
            for each in runs:
                keys.append((*family[:2], arm, family.point, each.run.seed, "diverged" if each.diverged else "done"))
                budgets.append(each.budget)
                series.append({**each.digest.curves, **each.digest.metric_curves, "return": each.returns})
    for run in results.running:
        digest = run.digest(run.budget)
        keys.append((*run.family[:2], run.arm, run.family.point, run.seed, "running"))
        budgets.append(run.budget)
        series.append({**digest.curves, **digest.metric_curves, "return": digest.returns})
    frame = pd.DataFrame(keys, columns=_RUN)
    frame, absent = frame.loc[frame.index.repeat(BINS)], np.full(BINS, np.nan)
    names = dict.fromkeys(["return", *(name for own in series for name in own)])
    columns = {name: np.ravel([own.get(name, absent) for own in series]) for name in names}
    frame = frame.assign(step=np.ravel([bin_ends(budget) for budget in budgets]), **columns)
    return frame[frame["return"].notna() | (frame["status"] != "running")].reset_index(drop=True)


def updates(experiment: Experiment) -> pd.DataFrame:
    """The rows of every finished run's updates.csv. A column that an arm lacks is NaN."""
    frames = [
        pd.DataFrame(columns).assign(
            **run.family._asdict(), arm=run.arm, seed=run.seed, status="diverged" if run.diverged else "done"
        )
        for run in experiment.results.runs
        if len((columns := run.updates()).get("step", ()))
    ]
    frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=[*_RUN, "step"])
    return frame[[*_RUN, *frame.columns.drop(_RUN)]]
