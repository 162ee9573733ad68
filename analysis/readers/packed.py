"""Reading the small copy that `analysis.packing` writes."""

import csv
import gzip
import json
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from analysis.data.digest import BINS, Columns, Digest
from analysis.data.results import Family, Random, Results, Run, Unfinished
from analysis.errors import InputError
from analysis.readers.native import read_manifest

INDEX, RUNS, CURVES = "pack.json", "runs.jsonl.gz", "curves.csv.gz"


def read_packed(root: Path) -> Results:
    index = read_manifest(root / INDEX, name=str, baseline=str, arms=list, runs=int, curves=int)
    name = RUNS
    try:
        with gzip.open(root / name, "rt", encoding="utf-8") as file:
            records = [json.loads(line) for line in file]
        name = CURVES
        curves: list[dict[str, np.ndarray]] = [{} for _ in records]
        with gzip.open(root / name, "rt", encoding="utf-8", newline="") as file:
            rows = csv.reader(file)
            next(rows, None)
            for run, series, *cells in rows:
                curves[int(run)][series] = np.array([float(cell or "nan") for cell in cells]).reshape(BINS)
        name = INDEX
        if (len(records), sum(map(len, curves))) != (index["runs"], index["curves"]):
            raise ValueError(f"it does not describe this {RUNS} and {CURVES}")
        return Results(
            **{key: index[key] for key in ("name", "baseline", "arms", "labels", "factors", "units", "notes")},
            runs=[_run(root, record, series) for record, series in zip(records, curves, strict=True)],
            unfinished=[Unfinished(Family(*family), *rest) for family, *rest in index["unfinished"]],
            random={env: Random(*score) for env, score in index["random"].items()},
        )
    except (OSError, EOFError, zlib.error, csv.Error, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{root / name} cannot be read ({error}); restore it, or pack the results again") from None


def _run(root: Path, record: dict[str, Any], curves: dict[str, np.ndarray]) -> Run:
    kept = Digest(
        final=float(record["final"]),
        evaluation=float(record["evaluation"]),
        returns=curves.pop("return"),
        curves=curves,
        facts={name: float(value) for name, value in record["facts"].items()},
        fingerprint=record["fingerprint"],
    )
    return Run(
        Family(record["env"], record["algo"], record["point"]),
        **{key: record[key] for key in ("arm", "seed", "budget", "steps", "diverged", "manifest")},
        episodes=partial(_no_episodes, root),
        digest=partial(_digest, root, kept, record["scored_at"]),
    )


def _no_episodes(root: Path) -> Columns:
    raise InputError(f"{root} is a packed copy, which keeps no single episodes; its curves are in {CURVES}")


def _digest(root: Path, kept: Digest, scored_at: int, budget: int) -> Digest:
    if budget != scored_at:
        raise InputError(f"{root} was packed at {scored_at:,} steps and cannot be cut to {budget:,}; use the original")
    return kept
