from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from analysis.reporting.figures import marks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("low", "high", "linear"), [(-4e5, 2e16, 10), (-1e5, 1e16, 0.01), (-0.25, 30, 1), (-3, 3, 0.1)]
)
def test_the_labels_of_an_axis_through_zero_do_not_overlap(low, high, linear):
    figure = Figure(figsize=(2.6, 2.6))
    axes = figure.subplots()
    axes.set_yscale("symlog", linthresh=linear)
    axes.set_ylim(low, high)
    marks.plain_ticks(axes.yaxis)
    figure.draw_without_rendering()
    labels = axes.get_yticklabels()
    assert len(labels) >= 3
    assert "0" in [label.get_text() for label in labels]
    assert axes.get_ylim() == (low, high)
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in pairwise(labels))


@given(st.integers(0, 25))
def test_smoothing_shifts_no_straight_line_away_from_its_ends_and_keeps_a_level_one(points):
    rising, level = marks.smoothed(np.array([np.arange(50.0), np.full(50, 500.0)]), points)
    assert rising[13:37] == pytest.approx(np.arange(13, 37))
    assert level == pytest.approx(500)
