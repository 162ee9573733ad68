"""Learning curves and loss curves, fit for a paper."""

import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from analysis.results import Family
from analysis.scores import LOSSES, Arms, bin_ends, loss_curves
from analysis.statistics import mean_interval

Styles = Mapping[str, Mapping[str, Any]]

_DASHES = ["-", (0, (4, 1.2)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (8, 2))]
_WIDE_RANGE = 10  # losses that differ by more than this factor get a logarithmic axis


def arm_styles(arms: Sequence[str], baseline: str) -> Styles:
    """One colour and dash for each arm, in every figure. The baseline is solid black."""
    palette = sns.color_palette("colorblind")
    colors = [palette[index] for index in (0, 1, 2, 3, 4, 9, 5)]  # without the grey and the faint yellow and pink
    others = zip([arm for arm in arms if arm != baseline], itertools.cycle(colors), itertools.cycle(_DASHES))
    styles = {arm: {"color": color, "linestyle": dash} for arm, color, dash in others}
    return styles | {baseline: {"color": "black", "linestyle": "-"}}


@contextmanager
def paper_style() -> Iterator[None]:
    settings = {**sns.axes_style("ticks"), **sns.plotting_context("paper"), "pdf.fonttype": 42}
    with mpl.rc_context(settings | {"axes.spines.top": False, "axes.spines.right": False}):
        yield


def returns_figure(family: Family, arms: Arms, styles: Styles, random: float | None) -> Figure:
    figure = Figure(figsize=(6.0, 3.3), layout="constrained")
    axes = figure.subplots()
    legend = {}
    for arm, runs in arms.items():
        curves = np.array([each.returns for each in runs if np.isfinite(each.returns).all()])
        if curves.size:
            diverged = sum(each.run.diverged_at is not None for each in runs)
            label = f"{arm} (n={len(curves)}" + (f", {diverged} diverged)" if diverged else ")")
            legend[label] = _band(axes, runs[0].run.budget, curves, styles[arm])
    if random is not None:
        legend["random policy"] = axes.axhline(random, color="0.45", linestyle=(0, (2, 2)), linewidth=0.9, zorder=1)
    axes.set_ylabel("Episode return")
    axes.set_title(str(family), loc="left", parse_math=False)
    _legend(figure, legend)
    return figure


def losses_figure(family: Family, arms: Arms, styles: Styles) -> Figure:
    """Diverged runs are left out, since their losses end in infinities."""
    figure = Figure(figsize=(9.5, 2.9), layout="constrained")
    panels = figure.subplots(1, len(LOSSES))
    legend = {}
    for arm, runs in arms.items():
        curves = np.array([loss_curves(each.run) for each in runs if each.run.diverged_at is None])
        for axes, loss in zip(panels, curves.swapaxes(0, 1) if curves.size else (), strict=False):
            legend[f"{arm} (n={len(curves)})"] = _band(axes, runs[0].run.budget, loss, styles[arm])
    for axes, name in zip(panels, LOSSES, strict=True):
        axes.set_ylabel(name.replace("_", " ").capitalize())
        _fit_losses(axes)
    panels[0].set_title(str(family), loc="left", parse_math=False)
    _legend(figure, legend)
    return figure


def save(figure: Figure, stem: Path) -> Path:
    """Write a PDF and a PNG, without dates so that the same results give the same files. Returns the PNG."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    figure.savefig(f"{stem}.png", dpi=180)
    return Path(f"{stem}.png")


def _band(axes: Axes, budget: int, curves: np.ndarray, style: Mapping[str, Any]) -> Line2D:
    steps = bin_ends(budget)
    mean, low, high = mean_interval(curves)
    axes.fill_between(steps, low, high, color=style["color"], alpha=0.12, linewidth=0)
    axes.set(xlim=(0, budget), xlabel="Agent steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return axes.plot(steps, mean, linewidth=1.3, **style)[0]


def _fit_losses(axes: Axes) -> None:
    """Normalizers change the units of a loss, so that one arm's can be a thousand times another's."""
    means = [np.asarray(line.get_ydata(), float) for line in axes.lines]
    means = [mean[np.isfinite(mean)] for mean in means if np.isfinite(mean).any()]
    typical = [size for mean in means if (size := np.median(np.abs(mean)))]
    if not typical:
        return
    values = np.concatenate(means)
    low, high = values.min(), values.max()
    # The limits fit the means: on these scales a band that dips below zero would take half the panel.
    if low > 0 and high > _WIDE_RANGE * low:
        axes.set(yscale="log", ylim=(low / 2, high * 2))
    elif max(high, -low) > _WIDE_RANGE * np.median(typical):
        linear = 10 ** np.floor(np.log10(np.median(typical)))
        axes.set_yscale("symlog", linthresh=linear)
        axes.set_ylim(min(2 * low, -linear / 4), max(2 * high, linear / 4))


def _legend(figure: Figure, lines: Mapping[str, Line2D]) -> None:
    if lines:
        legend = figure.legend(
            lines.values(),
            [textwrap.fill(label, 34) for label in lines],
            loc="outside right center",
            title="Mean and 95% interval\nover n seeds",
            alignment="left",
            frameon=False,
            handlelength=2.6,
            ncols=1 + len(lines) // 16,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
