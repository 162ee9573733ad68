"""Testing a normalizer against what the harness relies on."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ablation.normalizers.catalogue import configure
from ablation.normalizers.checking.checks import CHECKS
from ablation.normalizers.checking.examples import ORDINARY
from ablation.normalizers.checking.faults import Doubt, Fault, explained
from ablation.normalizers.checking.subject import Subject
from ablation.normalizers.protocol import Normalizer, takes_parts
from ablation.study.sites import SITES

_IMAGE = (84, 84, 4)


def check_normalizer(kind: type[Normalizer], options: Mapping[str, Any], shape: tuple[int, ...] | None) -> pd.DataFrame:
    """Without a `shape` of observations a vector is tried, and then an image."""
    results = check_class(kind, options, shape)
    if shape is None and SITES[kind.site].x == "observations" and results["outcome"][0] == "failed":
        if (on_images := check_class(kind, options, _IMAGE))["outcome"][0] != "failed":
            return on_images
        tried = f"{list(ORDINARY.observation_shape)} and {list(_IMAGE)}"
        results.loc[0, "detail"] += f" (observations of shape {tried} were tried; give another with --shape)"
    return results


def check_class(
    kind: type[Normalizer], options: Mapping[str, Any] | None = None, shape: tuple[int, ...] | None = None
) -> pd.DataFrame:
    subject = Subject(lambda: configure(kind, dict(options or {})), kind.site, takes_parts(kind), shape)
    rows: list[tuple[str, str, str]] = []
    for name, (test, applies) in CHECKS.items():
        if not applies(kind):
            continue
        if rows and rows[0][1] == "failed":
            rows.append((name, "skipped", ""))
            continue
        try:
            with explained(kind):
                test(subject)
            rows.append((name, "ok", ""))
        except Fault as fault:
            outcome = "warning" if isinstance(fault, Doubt) else "failed"
            rows.append(
                (name, "skipped", "") if any(row[2] == str(fault) for row in rows) else (name, outcome, str(fault))
            )
    return pd.DataFrame(rows, columns=["check", "outcome", "detail"])
