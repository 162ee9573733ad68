"""Across environments: aggregates, performance profiles and the IQM over training."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from analysis.data.digest import BINS
from analysis.reporting.figures import style
from analysis.reporting.figures.style import Looks
from analysis.reporting.prose import Row
from analysis.stats import bootstrap, comparisons
from analysis.stats.aggregates import STATISTICS, Pool

_POINTWISE = "Pointwise 95% interval\nover n runs"


def aggregates(pool: Pool, rows: Sequence[Row], looks: Looks) -> Figure:
    names, arms = list(dict.fromkeys(row["statistic"] for row in rows)), list(pool.finals)
    names.sort(key=list(STATISTICS).index)
    labels = [_label(pool, arm, looks) for arm in arms]
    title = f"{pool.title}: scaled final return, with 95% intervals"
    figure, panels = style.canvas(title, len(names), (2.2, style.row_height(labels)), share=True)
    for axes, name in zip(panels, names, strict=True):
        axes.set_xlabel(STATISTICS[name])
        if name == "improvement":
            axes.axvline(0.5, color="0.3", linewidth=0.8)
            axes.set_xlim(-0.03, 1.03)
        for row in rows:
            if row["statistic"] == name:
                estimate = row["value"], row["low"], row["high"]
                style.whisker(axes, arms.index(row["arm"]), estimate, looks[row["arm"]].color)
    style.name_rows(figure, panels[0], labels)
    return figure


def profiles(pool: Pool, rows: Sequence[Row], looks: Looks) -> Figure:
    figure, [axes] = style.canvas(f"{pool.title}: performance profile", 1, (4.2, 3.0))
    lines: dict[str, Artist] = {}
    for arm in pool.finals:
        own = [[row[key] for key in ("threshold", "share", "low", "high")] for row in rows if row["arm"] == arm]
        thresholds, *estimate = np.array(own).T
        lines[_label(pool, arm, looks)] = style.band(axes, thresholds, estimate, looks[arm], len(pool.finals))
    axes.set(xlabel="Scaled final return", ylabel="Share of runs above it", ylim=(-0.02, 1.02), xmargin=0)
    style.legend(figure, lines, _POINTWISE)
    return figure


def progress(pool: Pool, looks: Looks) -> Figure:
    figure, [axes] = style.canvas(f"{pool.title}: IQM over training", 1, (4.2, 3.0))
    bins, widening = np.arange(BINS // 10 - 1, BINS, BINS // 10), comparisons.widening(pool.family.point)
    lines: dict[str, Artist] = {}
    for arm, curves in pool.curves.items():
        estimate = np.array([bootstrap.iqm([each[:, at] for each in curves], widening) for at in bins]).T
        line = style.band(axes, (bins + 1) / BINS, list(estimate), looks[arm], len(pool.curves))
        lines[_label(pool, arm, looks)] = line
    axes.set(xlabel="Share of the budget", ylabel="IQM of the scaled return", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    style.legend(figure, lines, _POINTWISE)
    return figure


def _label(pool: Pool, arm: str, looks: Looks) -> str:
    return f"{looks[arm].label} (n={sum(map(len, pool.finals[arm]))})"
