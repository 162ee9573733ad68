"""`[report]` and `[metrics]` as they stand: those of the last launch, with any edit of the study file since."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ablate_format.decide import Terms
from ablate_format.document import read
from ablate_format.errors import about
from ablate_format.manifests import Identity, Manifest
from ablate_format.metrics import Metric, parse_metrics
from ablate_format.points import settings_of
from ablate_format.report import parse_report

_ABSENT = object()


def present_tables(
    root: Path, study: Manifest, runs: Sequence[Identity], terms: Terms | None, notes: list[str]
) -> tuple[dict[str, Any], dict[str, Metric]]:
    envs = list(dict.fromkeys(group["env"] for group in study["groups"]))
    report = {key: value for key, value in (study.get("report") or {}).items() if value is not None}
    with about(str(root / "study.json")):
        metrics = parse_metrics(study.get("metrics") or {}, envs)

    if study.get("study_file") and (path := (root / study["study_file"]).resolve()).is_file():
        with about(str(path)):
            document, written = read(path), study.get("written") or {}
            listed = _names(document.get("envs"))
            if (table := document.get("metrics", {})) != written.get("metrics", {}):
                table = _edited(study.get("metrics") or {}, written.get("metrics", {}), table)
                metrics = parse_metrics(_without(table, set(listed) - set(envs)), envs)
            if (table := document.get("report", {})) != written.get("report", {}):
                # It may name what only the folder still has, and what only the file has yet.
                all_envs, algos, arms, points = ([run[:4][at] for run in runs] for at in range(4))
                report = parse_report(
                    _edited(report, written.get("report", {}), table),
                    arms=dict.fromkeys([*arms, *_names(document.get("arms")), *_names(document.get("factors"))]),
                    envs=dict.fromkeys([*all_envs, *listed]),
                    algos=dict.fromkeys([*algos, *_names(document.get("algos"))]),
                    metrics=metrics,
                    swept=[
                        *(key for point in set(points) for key in settings_of(point)),
                        *_names(document.get("sweep")),
                    ],
                ).stored()

    if terms and terms.definition and metrics.get(terms.metric) != terms.definition:
        metrics[terms.metric] = terms.definition
        notes.append(f"The metric {terms.metric} keeps the definition it was decided by, until the next `ablate run`")
    return report, metrics


def _edited(used: Any, then: Any, now: Any) -> Any:
    """What the launch `used`, with only what differs between the file `then` and `now`, so that `--set` survives."""
    if then == now:
        return used
    then = {} if then is _ABSENT else then
    if not all(isinstance(table, dict) for table in (used, then, now)):
        return now
    values = {key: _edited(*(table.get(key, _ABSENT) for table in (used, then, now))) for key in now | used}
    return {key: value for key, value in values.items() if value is not _ABSENT}


def _without(table: Any, keys: set[str], depth: int = 2) -> Any:
    """The metrics' table without its thresholds for these environments."""
    if not isinstance(table, dict):
        return table
    if depth:
        return {key: _without(value, keys, depth - 1) for key, value in table.items()}
    return {key: value for key, value in table.items() if key not in keys}


def _names(entry: object) -> list[str]:
    """A table's keys, or a list's names. The rest of the file is the next launch's to check."""
    listed = entry if isinstance(entry, list | Mapping) else [entry]
    names = [each.get("name", each.get("id")) if isinstance(each, Mapping) else each for each in listed]
    return [name for name in names if isinstance(name, str)]
