"""What every figure shares: an arm's colour and dash, the axes, the legend and the files."""

import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from analysis.data.results import Results

DPI = 180
RANDOM: dict[str, Any] = {"color": "0.45", "linestyle": (0, (2, 2)), "linewidth": 0.9, "zorder": 1}
MEAN_AND_INTERVAL = "Mean and 95% interval\nover n seeds"
_DASHES = ["-", (0, (4, 1.2)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (8, 2))]
_MARKERS = "s^vDP<>Xph*"


@dataclass(frozen=True)
class Look:
    """How an arm appears in every figure."""

    label: str
    color: Any
    dash: Any
    marker: str


Looks = Mapping[str, Look]


def looks(results: Results, baseline: str) -> Looks:
    """Seven colours, five dashes and eleven markers give many arms a look of their own. The baseline is solid black."""
    palette = sns.color_palette("colorblind")
    colors = [palette[index] for index in (0, 1, 2, 3, 4, 9, 5)]  # without the grey and the faint yellow and pink
    others = [arm for arm in results.arms if arm != baseline]
    styles = zip(others, itertools.cycle(colors), itertools.cycle(_DASHES), itertools.cycle(_MARKERS))
    found: dict[str, Look] = {}
    for arm, color, dash, marker in [(baseline, "black", "-", "o"), *styles]:
        label = textwrap.fill(results.label(arm), 30, max_lines=3, placeholder="...")
        taken = any(look.label == label for look in found.values())
        found[arm] = Look(f"{label} #{len(found) + 1}" if taken else label, color, dash, marker)
    return found


@contextmanager
def paper_style() -> Iterator[None]:
    """Whatever the user's own matplotlib settings are. No text is read as mathematics, since most of it is names."""
    settings = {**sns.axes_style("ticks"), **sns.plotting_context("paper", font_scale=1.1)}
    # Both come with matplotlib. The first matches a paper's Times, and takes a fraction of the time to embed.
    settings |= {"font.family": ["STIXGeneral", "DejaVu Sans"], "axes.linewidth": 0.8}
    settings |= {f"{axis}tick.major.{key}": size for axis in "xy" for key, size in [("size", 3), ("width", 0.8)]}
    settings |= {"axes.spines.top": False, "axes.spines.right": False, "axes.titlelocation": "left", "axes.titley": 1}
    settings |= {"pdf.fonttype": 42, "text.parse_math": False, "figure.dpi": DPI, "axes.formatter.useoffset": False}
    with matplotlib.style.context(["default", settings]):
        yield


def canvas(
    title: str, panels: int, size: tuple[float, float], columns: int = 4, share: bool = False
) -> tuple[Figure, list[Axes]]:
    """A grid of panels of `size` inches each. The legend and the rows' names widen the figure later."""
    columns = min(columns, panels)
    rows = -(-panels // columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows + 0.3), layout="constrained")
    FigureCanvasAgg(figure)
    grid = figure.subplots(rows, columns, squeeze=False, sharey=share).ravel().tolist()
    for axes in grid[panels:]:
        axes.remove()
    for axes in grid[:panels]:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    figure.suptitle(textwrap.fill(title, int(figure.get_figwidth() * 15)), x=0.01, ha="left", fontsize="medium")
    return figure, grid[:panels]


def band(axes: Axes, x: np.ndarray, estimate: Sequence[np.ndarray], look: Look, arms: int, **line: Any) -> Line2D:
    """A curve with its interval, which is fainter the more `arms` share the panel."""
    middle, low, high = estimate
    axes.fill_between(x, low, high, color=look.color, alpha=max(0.05, min(0.2, 0.6 / arms)), linewidth=0)
    return axes.plot(x, middle, color=look.color, linestyle=look.dash, linewidth=1.3, markersize=3.5, **line)[0]


def whisker(axes: Axes, row: int, estimate: Sequence[float], color: Any, filled: bool = True) -> None:
    middle, low, high = estimate
    axes.plot([low, high], [row, row], color=color, linewidth=1.5, solid_capstyle="butt")
    axes.plot(middle, row, "o", color=color, markerfacecolor=color if filled else "white", markersize=5)


def row_height(labels: Sequence[str]) -> float:
    """Inches for a panel with a row for each label."""
    return 0.75 + len(labels) * (0.1 + 0.14 * max(label.count("\n") + 1 for label in labels))


def name_rows(figure: Figure, axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    _widen(figure, axes.get_yticklabels())


def legend(figure: Figure, lines: Mapping[str, Artist], title: str = MEAN_AND_INTERVAL) -> None:
    if lines:
        height = 0.7 + sum(0.05 + 0.15 * (label.count("\n") + 1) for label in lines)
        columns = 1 + int(height // max(figure.get_figheight(), 4.2))
        figure.set_figheight(max(figure.get_figheight(), 0.7 + (height - 0.5) / columns))
        options = {"alignment": "left", "frameon": False, "handlelength": 2.8, "ncols": columns, "labelspacing": 0.35}
        _widen(figure, [figure.legend(lines.values(), lines, loc="outside right center", title=title, **options)])


def count_steps(axes: Axes, budget: int, unit: str) -> None:
    axes.set(xlim=(0, budget), xlabel="Agent steps" if unit == "steps" else unit.capitalize())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def plain_ticks(axis: Axis) -> None:
    """For a logarithmic axis, whose usual labels are mathematics."""
    if axis.get_scale() == "log":
        axis.set_major_locator(LogLocator(numticks=6))
    else:
        axis.set_ticks(_spaced_decades(axis))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("-", "\N{MINUS SIGN}")))
    axis.set_minor_locator(NullLocator())


def _spaced_decades(axis: Axis) -> list[float]:
    """Zero and the decades on both sides of it, a tenth of the axis apart at least. Matplotlib's own can overlap."""
    low, high = axis.get_view_interval()
    place = axis.get_transform().transform
    gap, ticks = (place(high) - place(low)) / 10, [0.0]
    for sign, end in ((-1, -low), (1, high)):
        last = 0.0
        for decade in 10.0 ** np.arange(-38, 39):  # those of a float32
            if decade <= end and place(decade) - place(last) >= gap:
                ticks.append(sign * (last := decade))
    return sorted(ticks)


def save(figure: Figure, stem: Path) -> Path:
    """Write a PDF and a PNG, without dates so that the same results give the same files. Returns the PNG."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)  # or each file would lay the figure out and draw it twice
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    figure.savefig(f"{stem}.png", pil_kwargs={"compress_level": 4})
    return Path(f"{stem}.png")


def _widen(figure: Figure, artists: Sequence[Artist]) -> None:
    figure.set_figwidth(
        figure.get_figwidth() + max(artist.get_window_extent().width for artist in artists) / figure.dpi
    )
