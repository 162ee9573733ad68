"""Writing a report's folder."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from analysis.auditing import findings
from analysis.data import scores
from analysis.errors import InputError, writing_to
from analysis.experiment import Experiment
from analysis.readers.foreign.imported import WRITTEN
from analysis.reporting import methods, outline, prose
from analysis.reporting.figures import style
from analysis.reporting.outline import Chapter
from analysis.reporting.tables import scales
from analysis.text import escaping
from analysis.text.escaping import Table


@dataclass(frozen=True)
class Report:
    page: Path
    chapters: list[Chapter]
    notes: list[str]


def default_folder(sources: Sequence[Path]) -> Path:
    if len(sources) > 1:
        return Path("report")
    return sources[0] / "report" if sources[0].is_dir() else sources[0].with_name(f"{sources[0].stem}-report")


def write_report(
    experiment: Experiment, sources: Sequence[Path], out: Path | None = None, figures: str = "auto"
) -> Report:
    out = default_folder(sources) if out is None else out
    chapters = outline.chapters(experiment)
    pictures, skipped = outline.to_draw(chapters, figures, len(experiment.results.runs))
    appendix = {"hyperparameters": methods.hyperparameters(experiment), "arms": methods.arms(experiment)}
    appendix["scales"] = scales(experiment) if experiment.pools else None
    tables = {name: table for name, table in appendix.items() if table}
    paragraph, notes = methods.paragraph(experiment), experiment.notes + skipped
    texts = _frames(experiment) | _tables(chapters, tables, paragraph)
    names = [*texts, *(f"figures/{picture.name}.{suffix}" for picture in pictures for suffix in ("pdf", "png"))]
    _require_own(out, names, sources)

    with writing_to(out):
        _forget_stale(out, names)
        for name, text in texts.items():
            (out / name).parent.mkdir(exist_ok=True)
            (out / name).write_text(text, encoding="utf-8", newline="")
        with style.paper_style():
            (out / "figures").mkdir(exist_ok=True)
            drawn = {each.name: style.save(each.draw(), out / "figures" / each.name) for each in pictures}
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("analysis.reporting", "."), autoescape=True, trim_blocks=True
        )
        templates.globals |= {"embedded": _embedded, "prose": prose}
        page = templates.get_template("page.html").stream(
            experiment=experiment, chapters=chapters, notes=notes, drawn=drawn, appendix=tables, methods=paragraph
        )
        page.dump(str(out / "index.html"), encoding="utf-8")
    return Report(out / "index.html", chapters, notes)


def _frames(experiment: Experiment) -> dict[str, str]:
    always = {
        "summary": experiment.summary,
        "comparisons": experiment.comparisons,
        "audit": findings.frame(experiment.findings),
        "scores": scores.per_run(experiment.trained),
    }
    optional = {name: getattr(experiment, name) for name in ("aggregates", "profiles", "sensitivity", "factorial")}
    frames = always | {name: frame for name, frame in optional.items() if len(frame)}
    return {f"{name}.csv": escaping.csv_text(frame) for name, frame in frames.items()}


def _tables(chapters: Sequence[Chapter], appendix: dict[str, Table], paragraph: str) -> dict[str, str]:
    tables = {f"{kind}-{chapter.stem}": table for chapter in chapters for kind, table in chapter.tables.items()}
    formats = {"tex": escaping.latex, "md": escaping.markdown, "csv": escaping.table_csv}
    return {
        **{
            f"tables/{name}.{end}": form(table)
            for name, table in (tables | appendix).items()
            for end, form in formats.items()
        },
        "tables/methods.tex": escaping.latex_text(paragraph) + "\n",
        "tables/methods.md": escaping.markdown_text(paragraph) + "\n",
    }


def _require_own(out: Path, names: Sequence[str], sources: Sequence[Path]) -> None:
    """A report has files called scores.csv and summary.csv, and so may a source."""
    for source in sources:
        if source.resolve() == out.resolve() and not (source / "study.json").is_file():
            raise InputError(f"a report in {out} would lie among its own logs; choose another --out")
        if source.resolve() in {(out / name).resolve() for name in names if Path(name).name == source.name}:
            raise InputError(f"a report in {out} would overwrite {source}; choose another --out")


def _forget_stale(out: Path, names: Sequence[str]) -> None:
    """Remove what an earlier report wrote and this one will not, lest an old figure reach the paper. Nothing else."""
    try:
        earlier = set(json.loads((out / WRITTEN).read_bytes()))
    except (OSError, ValueError, TypeError):
        earlier = set()
    for path in [*out.glob("*.csv"), *out.glob("figures/*"), *out.glob("tables/*")]:
        if (name := path.relative_to(out).as_posix()) in earlier and name not in names:
            path.unlink()
    (out / WRITTEN).write_text(json.dumps(names, indent=0), encoding="utf-8", newline="")


def _embedded(png: Path) -> tuple[str, int]:
    """The picture as base64, and the width in CSS pixels at which its text is as large as the page's small print."""
    data = png.read_bytes()
    return base64.b64encode(data).decode(), int.from_bytes(data[16:20]) * 108 // style.DPI
