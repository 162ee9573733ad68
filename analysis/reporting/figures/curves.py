"""Returns, losses and diagnostics over training."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.data.digest import LOSSES, bin_ends
from analysis.data.results import Family
from analysis.data.scores import Arms, Scored, members, values
from analysis.reporting.figures import style
from analysis.reporting.figures.style import Look, Looks
from analysis.stats.inference import mean_interval

_WIDE_RANGE = 10  # curves that differ by more than this factor get a logarithmic axis
_NAMES = {"return": "Episode return", "evaluation": "Evaluation return", "grad_norm": "Gradient norm"}


def has(arms: Arms, names: Sequence[str]) -> bool:
    """Whether any run has one of these curves, or a curve whose name ends so."""
    return any(name.endswith(tuple(names)) for each in members(arms) for name in each.digest.curves)


def returns(family: Family, arms: Arms, looks: Looks, unit: str, random: float | None, name: str = "return") -> Figure:
    figure, [axes] = style.canvas(str(family), 1, (4.2, 3.0))
    lines = _overlay(axes, arms, looks, name, unit)
    if random is not None:
        lines["random policy"] = axes.axhline(random, **style.RANDOM)
    _keep_to_returns(axes, arms, name, random)
    style.legend(figure, lines)
    return figure


def facets(family: Family, arms: Arms, looks: Looks, unit: str, random: float | None, baseline: str) -> Figure:
    """A small panel for each arm beside the baseline, for when there are too many to tell apart in one."""
    others = [arm for arm in arms if arm != baseline]
    title = f"{family}: each arm and {_label(looks[baseline], arms[baseline])}, in black. Mean and 95% interval"
    columns = 5 if len(others) % 5 == 0 else 4
    figure, panels = style.canvas(title, len(others), (7 / columns, 1.45), columns, share=True)
    for axes, arm in zip(panels, others, strict=True):
        _overlay(axes, {name: arms[name] for name in (baseline, arm)}, looks, "return", unit)
        axes.set_title(textwrap.fill(_label(looks[arm], arms[arm]), 22), fontsize="small")
        axes.locator_params(nbins=3)
        if random is not None:
            axes.axhline(random, **style.RANDOM)
    figure.supxlabel(panels[0].get_xlabel(), fontsize="medium")
    figure.supylabel(panels[0].get_ylabel(), fontsize="medium")
    for axes in panels:
        axes.set(xlabel="", ylabel="")
    _keep_to_returns(panels[0], arms, "return", random)
    return figure


def losses(family: Family, arms: Arms, looks: Looks, unit: str) -> Figure:
    figure, panels = style.canvas(str(family), len(LOSSES), (2.6, 2.6))
    lines: dict[str, Artist] = {}
    for axes, name in zip(panels, LOSSES, strict=True):
        lines |= _overlay(axes, arms, looks, name, unit)
        _fit(axes)
    style.legend(figure, lines)
    return figure


def one_arm(family: Family, runs: Sequence[Scored], look: Look, unit: str, random: float | None) -> Figure:
    """Return, loss, policy loss and value loss, with a thin line for each of the first seeds."""
    title = f"{family}: {_label(look, runs)}. Mean, 95% interval and single seeds".replace("\n", " ")
    figure, panels = style.canvas(title, 4, (3.0, 2.1), columns=2)
    for axes, name in zip(panels, ("return", *LOSSES), strict=True):
        _name(axes, name, runs[0].budget, unit)
        if (curves := _curves(runs, name)).size:
            _mean(axes, runs[0].budget, curves, look, 1)
            # One line with a gap after each seed is much quicker to draw than a line each.
            seeds = np.pad(curves[:20], [(0, 0), (0, 1)], constant_values=np.nan)
            steps = np.resize(np.append(bin_ends(runs[0].budget), np.nan), seeds.size)
            axes.plot(steps, seeds.ravel(), color=look.color, linewidth=0.4, alpha=0.35)
    if random is not None:
        panels[0].axhline(random, **style.RANDOM)
    # There is one of these for every arm, and fixed margins halve the time that it takes.
    figure.set_layout_engine(None)
    figure.subplots_adjust(left=0.13, right=0.97, bottom=0.11, top=0.9, wspace=0.4, hspace=0.42)
    return figure


def diagnostics(family: Family, arms: Arms, looks: Looks, unit: str) -> Figure:
    """Gradient norms and entropy; each site's normalizers' scales; and how much those that clip did."""
    columns = dict.fromkeys(name for each in members(arms) for name in each.digest.curves if "." in name)
    groups = {name: [name] for name in ("grad_norm", "entropy") if has(arms, [name])}
    for name in sorted(columns, key=lambda name: name.endswith(".clipped")):
        site, kind = name.split(".")[0], name.rsplit(".")[-1]
        groups.setdefault(f"{site} {'scale' if kind == 'scale' else 'clip rate'}", []).append(name)
    figure, panels = style.canvas(str(family), len(groups), (2.3, 1.9), columns=3)
    lines: dict[str, Artist] = {}
    for axes, (title, names) in zip(panels, groups.items(), strict=True):
        for name in names:
            lines |= _overlay(axes, arms, looks, name, unit)
        if "." in names[0]:
            _name(axes, title, next(members(arms)).budget, unit)
            axes.set_title(", ".join(name.split(".", 1)[1].rsplit(".", 1)[0] for name in names)[:40], fontsize="small")
        if title.endswith("clip rate"):
            top = min(axes.get_ylim()[1], 1.03)
            axes.set_ylim(-top / 30, top)
        elif title != "entropy":
            _fit(axes)
    style.legend(figure, lines)
    return figure


def _overlay(axes: Axes, arms: Arms, looks: Looks, name: str, unit: str) -> dict[str, Artist]:
    budget, lines = next(members(arms)).budget, dict[str, Artist]()
    for arm, runs in arms.items():
        if (curves := _curves(runs, name)).size:
            label = _label(looks[arm], runs) if name == "return" else f"{looks[arm].label} (n={len(curves)})"
            lines[label] = _mean(axes, budget, curves, looks[arm], len(arms))
    _name(axes, name, budget, unit)
    return lines


def _keep_to_returns(axes: Axes, arms: Arms, name: str, random: float | None) -> None:
    """With few seeds the bands reach far beyond any return, and would flatten the curves."""
    seen = np.concatenate(
        [[] if random is None else [random], *(_curves(runs, name).ravel() for runs in arms.values())]
    )
    if seen.size and (margin := (np.nanmax(seen) - np.nanmin(seen)) / 20):
        axes.set_ylim(*np.clip(axes.get_ylim(), np.nanmin(seen) - margin, np.nanmax(seen) + margin))


def _curves(runs: Sequence[Scored], name: str) -> np.ndarray:
    """`[runs, BINS]`. Only the return has diverged runs, since their other curves end in infinities."""
    found = [
        each.returns if name == "return" else None if each.diverged else each.digest.curves.get(name) for each in runs
    ]
    return np.array([curve for curve in found if curve is not None and np.isfinite(curve).any()])


def _mean(axes: Axes, budget: int, curves: np.ndarray, look: Look, arms: int) -> Line2D:
    known = np.isfinite(curves).all(0)
    return style.band(axes, bin_ends(budget)[known], mean_interval(curves[:, known]), look, arms)


def _label(look: Look, runs: Sequence[Scored]) -> str:
    diverged = sum(each.diverged for each in runs)
    return f"{look.label} (n={len(values(runs))}" + (f", {diverged} diverged)" if diverged else ")")


def _name(axes: Axes, name: str, budget: int, unit: str) -> None:
    axes.set_ylabel(_NAMES.get(name, name.replace("_", " ").capitalize().replace("Td ", "TD ")))
    style.count_steps(axes, budget, unit)


def _fit(axes: Axes) -> None:
    """Normalizers change the units of a loss, so that one arm's can be a thousand times another's."""
    means = [mean for line in axes.lines if (mean := np.asarray(line.get_ydata(), float)).size]
    typical = [size for mean in means if (size := np.median(np.abs(mean)))]
    if not typical:
        return
    low, high = min(mean.min() for mean in means), max(mean.max() for mean in means)
    # The limits fit the means: on these scales a band that dips below zero would take half the panel.
    if low > 0 and high > _WIDE_RANGE * low:
        axes.set(yscale="log", ylim=(low / 2, high * 2))
    elif max(high, -low) > _WIDE_RANGE * np.median(typical):
        linear = 10 ** np.floor(np.log10(np.median(typical)))
        axes.set_yscale("symlog", linthresh=linear)
        axes.set_ylim(min(2 * low, -linear / 4), max(2 * high, linear / 4))
    else:
        return
    style.plain_ticks(axes.yaxis)
