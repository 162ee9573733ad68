"""Final scores and their differences: seeds, forest plots, sweeps and interactions."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from analysis.data.results import Family
from analysis.data.scores import METRICS, Arms, values
from analysis.reporting.figures import style
from analysis.reporting.figures.style import Looks
from analysis.reporting.prose import Row
from analysis.stats import factors
from analysis.stats.comparisons import widening
from analysis.stats.inference import mean_interval
from analysis.stats.sweeps import Sweep

_NUMERIC_POINT = re.compile(r"([^=,]+)=(-?\d+\.?\d*(?:e[+-]?\d+)?)")


def seeds(family: Family, arms: Arms, looks: Looks, random: float | None) -> Figure:
    labels = [f"{looks[arm].label} (n={len(values(runs))})" for arm, runs in arms.items()]
    figure, [axes] = style.canvas(str(family), 1, (4.2, style.row_height(labels) + 0.15))
    for row, (arm, runs) in enumerate(arms.items()):
        scores, lost = np.array([each.final for each in runs]), np.array([each.diverged for each in runs])
        # The golden ratio spreads the dots evenly, and the same way every time.
        heights = row + 0.6 * (np.arange(len(runs)) * 0.618 % 1 - 0.5)
        dots = {"color": looks[arm].color, "markersize": 4 if len(runs) < 100 else 2}
        axes.plot(scores[~lost], heights[~lost], "o", alpha=0.65, markeredgewidth=0, **dots)
        if lost.any():
            axes.plot(scores[lost], heights[lost], "x", markeredgewidth=0.9, **dots)
        if (known := values(runs)).size:
            mean, low, high = map(float, mean_interval(known, widening(family.point)))
            axes.plot([low, high, np.nan, mean, mean], [row, row, np.nan, row - 0.3, row + 0.3], "k", linewidth=1)
    key = ["dots: seeds", "bars: mean, 95% interval"]
    key += ["crosses: diverged"] * any(each.diverged for runs in arms.values() for each in runs)
    if random is not None:
        axes.axvline(random, **style.RANDOM)
        key.append("dashes: random policy")
    axes.set_xlabel("Final return\n" + "\n".join("; ".join(key[at : at + 2]) for at in range(0, len(key), 2)))
    style.name_rows(figure, axes, labels)
    return figure


def forest(family: Family, comparisons: Sequence[Row], looks: Looks) -> Figure:
    metrics = list(dict.fromkeys(row["metric"] for row in comparisons))
    arms = {row["arm"]: f"{looks[row['arm']].label} (n={row['n']})" for row in comparisons[::-1]}
    order = list(dict.fromkeys(row["arm"] for row in comparisons))
    labels, baseline = [arms[arm] for arm in order], looks[comparisons[0]["baseline"]].label.replace("\n", " ")
    title = f"{family}: difference from {baseline}, with 95% interval. Filled: decided after Holm's correction"
    figure, panels = style.canvas(title, len(metrics), (2.1, style.row_height(labels)), share=True)
    for axes, metric in zip(panels, metrics, strict=True):
        axes.axvline(0, color="0.3", linewidth=0.8)
        axes.set_xlabel(METRICS[metric].capitalize())
        for row in comparisons:
            if row["metric"] == metric:
                estimate, decided = (row["difference"], row["low"], row["high"]), row["verdict"] != "undecided"
                style.whisker(axes, order.index(row["arm"]), estimate, looks[row["arm"]].color, decided)
    style.name_rows(figure, panels[0], labels)
    return figure


def sweep(family: Family, arms: Sweep, looks: Looks, random: float | None) -> Figure:
    points = list(dict.fromkeys(point for each in arms.values() for point in each))
    figure, [axes] = style.canvas(str(family._replace(point="")), 1, (4.2, 3.0))
    matches = [match for point in points if (match := _NUMERIC_POINT.fullmatch(point))]
    if len(matches) == len(points) and len({match[1] for match in matches}) == 1:
        places = {match[0]: float(match[2]) for match in matches}
        if 0 < 8 * min(places.values()) <= max(places.values()):
            axes.set_xscale("log")
            style.plain_ticks(axes.xaxis)
        axes.set_xticks(list(places.values()), [f"{place:g}" for place in places.values()])
        axes.set_xlabel(matches[0][1])
    else:
        places = {point: index for index, point in enumerate(points)}
        axes.set_xticks(range(len(points)), points, rotation=30, ha="right")
    lines: dict[str, Artist] = {}
    for arm, own in arms.items():
        ordered = sorted(own, key=places.__getitem__)
        samples = [values(own[point]) for point in ordered]
        estimate = list(np.array([mean_interval(each) for each in samples]).T)
        x, look = np.array([places[point] for point in ordered]), looks[arm]
        label = f"{look.label} (n={min(map(len, samples))})"
        lines[label] = style.band(axes, x, estimate, look, len(arms), marker=look.marker)
    if random is not None:
        lines["random policy"] = axes.axhline(random, **style.RANDOM)
    axes.set_ylabel("Final return")
    style.legend(figure, lines)
    return figure


def factorial(family: Family, terms: Sequence[str], rows: Sequence[Row]) -> Figure:
    title = f"{family}: effects with 95% intervals, n={rows[0]['n']}. Filled: decided after Holm's correction"
    figure, [axes] = style.canvas(title, 1, (4.2, style.row_height(terms) + 0.15))
    axes.axvline(0, color="0.3", linewidth=0.8)
    for index, row in enumerate(rows):
        color = "0.45" if row["second_factor"] else "black"
        style.whisker(axes, index, (row["effect"], row["low"], row["high"]), color, row["verdict"] != "undecided")
    axes.set_xlabel("Effect on the final return")
    style.name_rows(figure, axes, terms)
    return figure


def interactions(family: Family, design: factors.Design, arms: Arms) -> Figure:
    """Parallel lines mean that two factors do not interact."""
    names, scores = factors.names(design), factors.cells(design, arms)
    pairs = list(itertools.combinations(range(len(names)), 2))
    title = f"{family}: mean over the other factors, 95% interval, n={scores.shape[-1]}"
    figure, panels = style.canvas(title, len(pairs), (3.4 if len(pairs) == 1 else 2.4, 2.3), columns=3, share=True)
    for axes, (first, second) in zip(panels, pairs, strict=True):
        means = factors.margin(scores, (first, second))
        for on, (color, form) in enumerate([("0.5", "o--"), ("black", "s-")]):
            mean, _, high = mean_interval(means[:, on].T, widening(family.point))
            axes.errorbar(np.arange(2) + 0.06 * on - 0.03, mean, high - mean, fmt=form, color=color, markersize=4)
        axes.set(xlim=(-0.3, 1.3), xlabel=names[first])
        axes.set_xticks([0, 1], ["off", "on"])
        axes.legend(
            axes.containers,
            ["off", "on"],
            title=names[second],
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=2,
            frameon=False,
        )
    for axes in panels[::3]:
        axes.set_ylabel("Final return")
    return figure
