"""What a report holds: its chapters, each with an answer, tables and figures that are yet to be drawn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from matplotlib.figure import Figure

from analysis.data.digest import LOSSES
from analysis.data.results import FINAL_SCORES, TUNED, Family
from analysis.errors import InputError, unknown
from analysis.experiment import Experiment
from analysis.reporting import prose, tables
from analysis.reporting.figures import curves, effects, pooled, style
from analysis.reporting.prose import Row
from analysis.text import numbers
from analysis.text.escaping import Table, file_stems

_FIGURES = ("auto", "all", "none")
_MOST_OVERLAID = 6  # arms that are easy to tell apart in one panel
# Drawing is most of a report's time. These are rough costs, where a figure of one panel is 1.
_COSTS = {"diagnostics": 5, "facets": 3.5, "losses": 2.5, "interactions": 2, "progress": 2, "arm": 1.5, "effects": 1.5}
_MOST_AFFORDABLE, _LEAST_AFFORDABLE, _COST_OF_A_RUN = 140, 70, 0.04  # reading the runs takes its share
_DISPENSABLE = (
    "arm",
    "diagnostics",
    "facets",
    "evaluation",
    "interactions",
    "progress",
    "factorial",
    "seeds",
    "effects",
)


@dataclass(frozen=True)
class Picture:
    kind: str
    stem: str
    description: str
    draw: Callable[[], Figure]

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.stem}"


@dataclass
class Chapter:
    subject: str
    stem: str
    answer: str
    tables: dict[str, Table]  # by kind, the main one first
    headline: bool = False  # a sweep at its best, which keeps its figures however large the study
    pictures: list[Picture] = field(default_factory=list)

    @property
    def main_table(self) -> Table:
        return next(iter(self.tables.values()))

    def add(self, kind: str, description: str, draw: Callable[..., Figure], *arguments: object, stem: str = "") -> None:
        self.pictures.append(Picture(kind, stem or self.stem, description, partial(draw, *arguments)))


def chapters(experiment: Experiment) -> list[Chapter]:
    """From the general to the particular: across environments, then each sweep at its best, then each family."""
    looks = style.looks(experiment.results, experiment.baseline)
    frames = experiment.summary, experiment.comparisons, experiment.factorial
    summary, comparisons, factorial = map(prose.by_family, frames)
    sensitivity = prose.by_family(experiment.sensitivity.assign(point=TUNED))
    families = sorted(experiment.families, key=lambda family: family not in experiment.sweeps)
    found = list(_pooled(experiment, looks))
    for family, stem in zip(families, file_stems(families), strict=True):
        tests = comparisons.get(family, [])
        shown = {
            "comparisons": tables.verdicts(experiment, family, summary[family], tests),
            "scores": tables.scores(experiment, family, summary[family]),
        }
        if family in sensitivity:
            shown["sensitivity"] = tables.sensitivity(experiment, family, sensitivity[family], summary[family])
        chapter = Chapter(str(family), stem, prose.answer(experiment, tests), shown, family in experiment.sweeps)
        _illustrate(chapter, experiment, family, looks, tests)
        if rows := [row for row in factorial.get(family, ()) if row["metric"] == "final"]:
            shown["factorial"] = tables.factorial(family, rows)
            terms = [tables.term(row) for row in rows]
            chapter.add("factorial", "Main effects and interactions", effects.factorial, family, terms, rows)
            if len(rows) > 1:
                design, arms = experiment.results.factors, experiment.families[family]
                chapter.add("interactions", "Each pair of factors", effects.interactions, family, design, arms)
        found.append(chapter)
    return found


def to_draw(found: Sequence[Chapter], figures: str, runs: int) -> tuple[list[Picture], list[str]]:
    """The pictures that `--figures` asks for, and a note if a large study goes without the detailed kinds."""
    if figures not in _FIGURES:
        raise InputError(f"--figures: {unknown('choice', figures, _FIGURES)}")
    kept = [(picture, chapter.headline) for chapter in found for picture in chapter.pictures if figures != "none"]
    dropped, affordable = {}, max(_MOST_AFFORDABLE - _COST_OF_A_RUN * runs, _LEAST_AFFORDABLE)
    for kind in _DISPENSABLE if figures == "auto" else ():
        if sum(_COSTS.get(picture.kind, 1) for picture, _ in kept) > affordable:
            fewer = [(picture, headline) for picture, headline in kept if headline or picture.kind != kind]
            dropped[kind], kept = len(kept) - len(fewer), fewer
    names = numbers.listing(f"{count} {kind}-*" for kind, count in dropped.items() if count)
    notes = [f"Figures not drawn, to save time: {names}. Give --figures all for them"] if names else []
    return [picture for picture, _ in kept], notes


def _pooled(experiment: Experiment, looks: style.Looks) -> Iterator[Chapter]:
    aggregates, profiles = prose.by_family(experiment.aggregates), prose.by_family(experiment.profiles)
    pools = sorted(experiment.pools, key=lambda pool: pool.family.point != TUNED)
    for pool, stem in zip(pools, file_stems([("all", *pool.family) for pool in pools]), strict=True):
        rows = aggregates[pool.family]
        shown = {"aggregates": tables.aggregates(experiment, pool, rows)}
        chapter = Chapter(pool.title, stem, prose.pooled_answer(experiment, pool, rows), shown)
        chapter.add("aggregates", "Aggregates of the scaled final return", pooled.aggregates, pool, rows, looks)
        chapter.add("profiles", "Performance profiles", pooled.profiles, pool, profiles[pool.family], looks)
        chapter.add("progress", "The IQM over training", pooled.progress, pool, looks)
        yield chapter


def _illustrate(
    chapter: Chapter, experiment: Experiment, family: Family, looks: style.Looks, tests: Sequence[Row]
) -> None:
    results, arms = experiment.results, experiment.families[family]
    random = results.random[family.env].mean if family.env in results.random else None
    over_time = family, arms, looks, results.unit(family.env)
    if family in experiment.sweeps:
        sweep = experiment.sweeps[family]
        chapter.add("sweep", "Final return at each value", effects.sweep, family, sweep, looks, random)
    elif results.unit(family.env) != FINAL_SCORES:
        chapter.add("returns", "Return over training", curves.returns, *over_time, random)
        if len(arms) > _MOST_OVERLAID and experiment.baseline in arms:
            chapter.add(
                "facets", "Each arm beside the baseline", curves.facets, *over_time, random, experiment.baseline
            )
    if tests:
        chapter.add("effects", "Differences from the baseline", effects.forest, family, tests, looks)
    chapter.add("seeds", "Every seed's final return", effects.seeds, family, arms, looks, random)
    if family in experiment.sweeps:
        return
    if curves.has(arms, ["evaluation"]):
        chapter.add("evaluation", "Evaluation return over training", curves.returns, *over_time, random, "evaluation")
    if with_losses := curves.has(arms, LOSSES) or any(runs[0].run.manifest for runs in arms.values()):
        chapter.add("losses", "Losses over training", curves.losses, *over_time)
    if curves.has(arms, ["grad_norm", "entropy", ".scale", ".clipped"]):
        chapter.add("diagnostics", "Gradient norms, entropy, scales and clip rates", curves.diagnostics, *over_time)
    for (arm, runs), stem in zip(arms.items(), file_stems([[arm] for arm in arms]), strict=True) if with_losses else ():
        arguments = family, runs, looks[arm], results.unit(family.env), random
        description = f"Return and losses of {results.label(arm)}"
        chapter.add("arm", description, curves.one_arm, *arguments, stem=f"{chapter.stem}+{stem[-100:]}")
