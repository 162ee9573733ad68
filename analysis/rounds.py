"""What training in rounds asks of a results folder: where each arm stands, and which runs come next."""

import itertools
from collections.abc import MutableMapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ablate_format.decide import Terms
from analysis.data.digest import Digest
from analysis.data.results import Results, Run
from analysis.data.scores import score_all
from analysis.readers.native import read_native
from analysis.stats.deciding import standing as deciding
from analysis.stats.deciding.looks import Decision
from analysis.stats.deciding.standing import Needed, Standing

__all__ = ["Decision", "Needed", "Standing", "standing"]

Cache = MutableMapping[object, Digest]


def standing(root: Path, terms: Terms, cache: Cache | None = None) -> Standing:
    """Nothing is written, and `root` need not exist. A `cache`, kept for one launch, saves reading a run twice."""
    results = read_native(root) if (root / "study.json").is_file() else Results("", terms.baseline, [], [], [])
    cache = {} if cache is None else cache
    # A run that is yet to go on to a longer budget is unfinished. One that diverged has gone as far as it will.
    runs = [
        replace(run, budget=steps, digest=partial(_digest, run, cache))
        for run in results.runs
        if (steps := terms.steps.get(run.family.env)) and (run.diverged or run.budget == steps)
    ]
    results = replace(results, runs=runs)
    random = {env: score.mean for env, score in results.random.items()}
    return deciding.standing(results, score_all(results), terms, random, itertools.product(terms.steps, terms.algos))


def _digest(run: Run, cache: Cache, budget: int) -> Digest:
    if (key := (run.family, run.arm, run.seed, budget)) not in cache:
        cache[key] = run.digest(budget)
    return cache[key]
