"""The frame that `analysis.load` returns, and what it remembers of its source.

Episodes alone do not give a study's numbers: its budgets, baseline, random scores and evaluations are needed too. They
travel in `attrs`, which pandas keeps through filters and edits. It copies them each time, so they are one string.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from analysis.data.digest import Columns
from analysis.data.results import Family, Results, Run, Seed
from analysis.readers.packed import SHARED, Index

KEY = "ablate"  # in `attrs`
NAMES = ["env", "algo", "arm", "point", "seed"]
COLUMNS = [*NAMES, "status", "step", "return", "length"]
_PROBES = 12


class Loaded(BaseModel):
    """A run as it was when it was loaded."""

    family: Family
    arm: str
    seed: Seed
    budget: int
    steps: int
    diverged: bool
    manifest: dict[str, Any]
    evaluation: float
    facts: dict[str, float]
    episodes: int
    last: int  # the step of its last episode
    checksum: str  # of its returns
    probes: list[tuple[int, float]]  # some episodes' steps and returns

    def has_values_of(self, rows: Columns) -> bool:
        """Whether these rows are some of this run's, as far as the probes show."""
        found = [value in rows["return"][at] for step, value in self.probes if (at := rows["step"] == step).any()]
        return self.checksum == checksum(rows) or (bool(found) and all(found))


class Provenance(BaseModel):
    study: Index
    runs: list[Loaded]


def to_frame(results: Results) -> pd.DataFrame:
    frames, loaded = [], []
    for run in results.runs:
        rows = run.episodes()
        status = "diverged" if run.diverged else "done"
        frames.append(pd.DataFrame(rows).assign(**run.family._asdict(), arm=run.arm, seed=run.seed, status=status))
        loaded.append(_loaded(run, rows))
    frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=COLUMNS)
    frame = frame[[*COLUMNS, *(name for name in frame if name.startswith("info."))]]
    study = Index(**{name: getattr(results, name) for name in SHARED}, runs=len(loaded), curves=0)
    frame.attrs[KEY] = json.dumps(Provenance(study=study, runs=loaded).model_dump())
    return frame


def remembered(attrs: Mapping[Any, Any]) -> Provenance | None:
    try:
        return Provenance.model_validate(json.loads(attrs[KEY]))
    except (KeyError, TypeError, ValueError):
        return None


def checksum(rows: Columns) -> str:
    returns = rows["return"][np.lexsort((rows["return"], rows["step"]))]
    return hashlib.sha256(returns[np.isfinite(returns)].astype("<f8").tobytes()).hexdigest()[:16]


def _loaded(run: Run, rows: Columns) -> Loaded:
    digest, finite = run.digest(run.budget), np.flatnonzero(np.isfinite(rows["return"]))
    # Dense at the start, since that is what a filter on steps keeps.
    probed = finite[np.unique(np.geomspace(1, len(finite), _PROBES).astype(int)) - 1] if finite.size else finite
    return Loaded(
        **{name: getattr(run, name) for name in ("family", "arm", "seed", "budget", "steps", "diverged", "manifest")},
        evaluation=digest.evaluation,
        facts=dict(digest.facts),
        episodes=len(rows["step"]),
        last=int(rows["step"].max(initial=0)),
        checksum=checksum(rows),
        probes=list(zip(rows["step"][probed].tolist(), rows["return"][probed].tolist(), strict=True)),
    )
