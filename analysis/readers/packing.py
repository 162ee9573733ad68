"""Writing a small copy of some results, from which a report has the same tables."""

import csv
import gzip
import io
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.data.digest import BINS
from analysis.data.results import Family, Results
from analysis.data.scores import Arms, Scored, members, per_run
from analysis.errors import InputError, writing_to
from analysis.readers.native import FORMAT
from analysis.readers.packed import CURVES, INDEX, RUNS, read_packed
from analysis.text.escaping import csv_text


def write_pack(results: Results, families: Mapping[Family, Arms], out: Path) -> pd.DataFrame:
    """Returns the rows of scores.csv."""
    _require_nothing_lost(results, out)
    runs = [each for arms in families.values() for each in members(arms)]
    curves = [row for number, each in enumerate(runs) for row in _curve_rows(number, each)]
    index = {key: getattr(results, key) for key in ("name", "baseline", "arms", "labels", "factors", "units")}
    index |= {"random": results.random, "unfinished": results.unfinished, "notes": results.notes}
    index |= {"runs": len(runs), "curves": len(curves)}
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows([["run", "series", *range(1, BINS + 1)], *curves])
    scores = per_run(families)
    texts = {
        RUNS: "".join(json.dumps(_record(each), separators=(",", ":")) + "\n" for each in runs),
        CURVES: table.getvalue(),
        "scores.csv": csv_text(scores.rename_axis("run").reset_index()),
        INDEX: json.dumps({"format": FORMAT, **index}, indent=2) + "\n",
    }
    with writing_to(out):
        # Everything is on disk before anything is replaced. Without a date, the same results give the same bytes.
        for name, text in texts.items():
            data = gzip.compress(text.encode(), mtime=0) if name.endswith(".gz") else text.encode()
            (out / f".{name}.draft").write_bytes(data)
        for name in texts:
            (out / f".{name}.draft").replace(out / name)
    return scores


def _require_nothing_lost(results: Results, out: Path) -> None:
    if (out / INDEX).is_file():
        ours = {(run.family, run.arm, run.seed) for run in results.runs}
        if lost := [run for run in read_packed(out).runs if (run.family, run.arm, run.seed) not in ours]:
            example = f"{lost[0].family}, arm {lost[0].arm}, seed {lost[0].seed}"
            raise InputError(f"{out} holds packed runs that would be lost, such as {example}; choose another --out")
    elif out.is_dir() and any(not path.name.startswith(".") for path in out.iterdir()):
        raise InputError(f"{out} is not empty and is no packed copy; choose another --out")


def _record(each: Scored) -> dict[str, Any]:
    run, digest = each.run, each.digest
    return {
        **run.family._asdict(),
        **{key: getattr(run, key) for key in ("arm", "seed", "budget", "steps", "diverged")},
        "scored_at": each.budget,
        "final": _plain(digest.final),
        "evaluation": _plain(digest.evaluation),
        "facts": {name: _plain(value) for name, value in digest.facts.items()},
        "fingerprint": digest.fingerprint,
        "manifest": run.manifest,
    }


def _plain(value: float) -> float | str:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else str(value)


def _curve_rows(number: int, each: Scored) -> Iterator[list[object]]:
    """Returns keep every digit, since tables depend on them. The other curves are only drawn."""
    for series, curve in {"return": each.digest.returns, **each.digest.curves}.items():
        form = "" if series == "return" else ".4g"
        yield [number, series, *("" if math.isnan(value) else format(value, form) for value in curve.tolist())]
