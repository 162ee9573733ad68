"""Writing a report's folder."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from analysis import auditing, exhibits, markup, methods, outline, scores, wording
from analysis.errors import InputError, writing_to
from analysis.evidence import Evidence
from analysis.figures import style
from analysis.markup import Table
from analysis.outline import Chapter
from analysis.readers.imported import WRITTEN


@dataclass(frozen=True)
class Report:
    page: Path
    chapters: list[Chapter]
    notes: list[str]


def default_folder(sources: Sequence[Path]) -> Path:
    if len(sources) > 1:
        return Path("report")
    return sources[0] / "report" if sources[0].is_dir() else sources[0].with_name(f"{sources[0].stem}-report")


def write_report(evidence: Evidence, sources: Sequence[Path], out: Path | None = None, figures: str = "auto") -> Report:
    out = default_folder(sources) if out is None else out
    chapters = outline.chapters(evidence)
    pictures, skipped = outline.to_draw(chapters, figures, len(evidence.results.runs))
    appendix = {"hyperparameters": methods.hyperparameters(evidence), "arms": methods.arms(evidence)}
    appendix["scales"] = exhibits.scales(evidence) if evidence.pools else None
    tables = {name: table for name, table in appendix.items() if table}
    paragraph, notes = methods.paragraph(evidence), evidence.notes + skipped
    texts = _frames(evidence) | _tables(chapters, tables, paragraph)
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
        templates = jinja2.Environment(loader=jinja2.PackageLoader("analysis", "."), autoescape=True, trim_blocks=True)
        templates.globals |= {"embedded": _embedded, "wording": wording}
        page = templates.get_template("page.html").stream(
            evidence=evidence, chapters=chapters, notes=notes, drawn=drawn, appendix=tables, methods=paragraph
        )
        page.dump(str(out / "index.html"), encoding="utf-8")
    return Report(out / "index.html", chapters, notes)


def _frames(evidence: Evidence) -> dict[str, str]:
    always = {
        "summary": evidence.summary,
        "comparisons": evidence.comparisons,
        "audit": auditing.frame(evidence.findings),
        "scores": scores.per_run(evidence.trained),
    }
    optional = {name: getattr(evidence, name) for name in ("aggregates", "profiles", "sensitivity", "factorial")}
    frames = always | {name: frame for name, frame in optional.items() if len(frame)}
    return {f"{name}.csv": markup.csv_text(frame) for name, frame in frames.items()}


def _tables(chapters: Sequence[Chapter], appendix: dict[str, Table], paragraph: str) -> dict[str, str]:
    tables = {f"{kind}-{chapter.stem}": table for chapter in chapters for kind, table in chapter.tables.items()}
    formats = {"tex": markup.latex, "md": markup.markdown, "csv": markup.table_csv}
    return {
        **{
            f"tables/{name}.{end}": form(table)
            for name, table in (tables | appendix).items()
            for end, form in formats.items()
        },
        "tables/methods.tex": markup.latex_text(paragraph) + "\n",
        "tables/methods.md": markup.markdown_text(paragraph) + "\n",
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
