"""Writing a report's folder."""

import base64
import difflib
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd

from analysis import figures, tables, wording
from analysis.errors import InputError
from analysis.reader import read_results
from analysis.results import Family, Results
from analysis.scores import score_all


@dataclass(frozen=True)
class Report:
    page: Path
    summary: pd.DataFrame
    sections: list[wording.Section]
    notes: list[str]


def choose_baseline(results: Results, baseline: str | None) -> str:
    if baseline is None or baseline in results.arms:
        return baseline or results.baseline
    nearest = difflib.get_close_matches(baseline, results.arms, n=1)
    mend = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(results.arms)}"
    raise InputError(f"unknown baseline {baseline!r}; {mend}")


def write_report(source: Path, out: Path | None = None, baseline: str | None = None) -> Report:
    results = read_results(source)
    baseline = choose_baseline(results, baseline)
    if not results.runs:
        raise InputError(f"{source} has no finished run yet; see `ablate status {source}`")
    families = score_all(results)
    summary, comparisons = tables.summary(results, families), tables.comparisons(families, baseline)
    sections = [wording.section(family, summary, comparisons, baseline) for family in families]
    notes = wording.notes(results, families, baseline)

    out = source / "report" if out is None else out
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}; choose another --out") from None
    styles, pictures = figures.arm_styles(results.arms, baseline), {}
    with figures.paper_style():
        for (family, arms), stem in zip(families.items(), _file_stems(list(families)), strict=True):
            drawn = {
                "returns": figures.returns_figure(family, arms, styles, results.random.get(family.env)),
                "losses": figures.losses_figure(family, arms, styles),
            }
            saved = {kind: figures.save(figure, out / "figures" / f"{kind}-{stem}") for kind, figure in drawn.items()}
            pictures[family] = {kind: base64.b64encode(path.read_bytes()).decode() for kind, path in saved.items()}

    for name, table in {"summary.csv": summary, "comparisons.csv": comparisons}.items():
        table.to_csv(out / name, index=False, float_format="%.10g", lineterminator="\n")
    templates = jinja2.Environment(loader=jinja2.PackageLoader("analysis", "."), autoescape=True, trim_blocks=True)
    page = templates.get_template("page.html").render(
        name=results.name,
        baseline=baseline,
        headers=wording.HEADERS,
        sections=sections,
        notes=notes,
        pictures=pictures,
    )
    (out / "index.html").write_text(page, encoding="utf-8")
    return Report(out / "index.html", summary, sections, notes)


def _file_stems(families: Sequence[Family]) -> list[str]:
    """Safe in any file system and in LaTeX. Those that would collide get a hash."""
    stems = [re.sub(r"[^A-Za-z0-9=-]+", "_", "-".join(filter(None, family)))[:120] for family in families]
    folded = [stem.casefold() for stem in stems]
    return [
        stem if folded.count(stem.casefold()) == 1 else f"{stem}-{hashlib.sha256(str(family).encode()).hexdigest()[:8]}"
        for stem, family in zip(stems, families, strict=True)
    ]
