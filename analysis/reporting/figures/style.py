"""What every figure shares: its fonts, and an arm's colour and dash."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import matplotlib.style
from matplotlib.colors import to_hex

from ablate_format.report import WIDTHS, FigureOrder
from analysis.reporting.view import View
from analysis.text.escaping import wrapped

DPI = 200
MOST_OVERLAID = 6  # arms that are easy to tell apart in one panel
SMALL, MEDIUM = 7, 8  # points
LEADING = 1.1  # between the lines of a label; the font's own is far wider
CHARACTERS = 18  # to an inch, at `MEDIUM`
GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": (0, (2, 2)), "linewidth": 0.6, "zorder": 1}
TINTS = {"better": "#dcedf8", "worse": "#fbe5d3", "equivalent": "#e6e6e6"}
# Okabe and Ito's colours without their faint yellow, then Tol's muted ones. The colour-blind can tell each set apart.
_COLORS = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"),
    *("#882255", "#999933", "#332288", "#44aa99", "#aa4499", "#117733", "#cc6677"),
)
_DASHES = ("-", (0, (4, 1.2)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (8, 2)))
_MARKERS = "s^vDP<>Xph*"
_SETTINGS = {
    # Both come with matplotlib. The first matches a paper's Times, and takes a fraction of the time to embed.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "mathtext.fontset": "stix",
    "pdf.fonttype": 42,  # conferences refuse Type 3
    "ps.fonttype": 42,
    "figure.dpi": DPI,
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize", "figure.labelsize", "legend.fontsize"), MEDIUM),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.title_fontsize"), SMALL),
    **{f"{axis}tick.major.{key}": size for axis in "xy" for key, size in [("size", 2), ("width", 0.6), ("pad", 1.5)]},
    "axes.linewidth": 0.6,
    "axes.labelpad": 2,
    "axes.titlepad": 3,
    "axes.titley": 1,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}


@dataclass(frozen=True)
class Look:
    """How an arm appears in every figure."""

    label: str
    color: str
    dash: Any
    marker: str
    highlighted: bool


@dataclass(frozen=True)
class Brief:
    """What one figure is to show, and how."""

    view: View
    order: FigureOrder

    @cached_property
    def looks(self) -> Mapping[str, Look]:
        return looks(self.view)

    @property
    def metric(self) -> str:
        return self.order.metric or self.view.experiment.metric

    @property
    def width(self) -> float | None:
        """In inches, if one was asked for."""
        return WIDTHS[self.order.width] if isinstance(self.order.width, str) else self.order.width

    @property
    def smoothing(self) -> int | None:
        return self.view.style.smoothing if self.order.smoothing is None else self.order.smoothing

    @property
    def band(self) -> str:
        return self.order.band or self.view.style.band or "ci"

    def spread_as(self, arm: str, among: int) -> Literal["band", "bars", "nothing"]:
        """Many bands blend into one colour, and very many bars hide the curves. A band that was asked for is drawn."""
        if self.order.band or self.view.style.band or among <= 3 or self.looks[arm].highlighted:
            return "band"
        return "bars" if among <= MOST_OVERLAID else "band" if arm == self.view.baseline else "nothing"

    def with_order(self, **keys: object) -> "Brief":
        return Brief(self.view, self.order.model_copy(update=keys))


def looks(view: View) -> dict[str, Look]:
    """Thirteen colours, five dashes and eleven markers give many arms a look of their own. The baseline is solid black.

    They are dealt to all the study's arms, so an arm keeps its look whichever others are shown.
    """
    given = {arm: to_hex(color) for arm, color in view.style.colors.items()}
    free = [color for color in _COLORS if color not in given.values()] or _COLORS
    others = [arm for arm in view.experiment.results.arms if arm != view.baseline]
    styles = zip(others, itertools.cycle(free), itertools.cycle(_DASHES), itertools.cycle(_MARKERS))
    found: dict[str, Look] = {}
    labels: set[str] = set()
    for arm, color, dash, marker in [(view.baseline, "#000000", "-", "o"), *styles]:
        label = wrapped(view.label(arm), 26)
        labels.add(label := f"{label} #{len(found) + 1}" if label in labels else label)
        highlighted = arm == view.style.highlight
        found[arm] = Look(label, given.get(arm, color), "-" if highlighted else dash, marker, highlighted)
    return found


@contextmanager
def paper_style() -> Iterator[None]:
    """Whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", _SETTINGS]):
        yield
