"""A run's metrics."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import analysis
from analysis.data.digest import steps_to
from tests.analysis.folders import store

RISING = [(10 * at, at) for at in range(1, 101)]


def episodes(returns):
    return {"step": 7 * np.arange(1, len(returns) + 1), "return": np.array(returns, float)}


@given(st.lists(st.integers(0, 10), min_size=15, max_size=60), st.integers(0, 8))
def test_steps_to_is_the_first_step_at_which_twenty_episodes_reach_the_threshold(returns, threshold):
    ends = [end for end in range(20, len(returns) + 1) if sum(returns[end - 20 : end]) >= 20 * threshold]
    assert steps_to(episodes(returns), threshold) == (7 * ends[0] if ends else None)


@pytest.mark.parametrize("level", [0.1, 0.7, -86.3, 475])
def test_returns_that_equal_the_threshold_reach_it(level):
    assert steps_to(episodes([level - 1] * 5 + [level] * 20), level) == 7 * 25


def test_an_info_metric_is_scored_like_the_return():
    run = {"episodes": [(500, 1), (910, 1), (950, 1), (990, 1), (1000, 1)]}
    runs = [run | {"info": {"won": values}} for values in [(0, 1, 0, "", 1), (1, "", "", "", ""), ("",) * 5]]
    store({"none": [*runs, run]}, metrics={"success": {"info": "won"}})
    assert analysis.run_scores("out")["success"].tolist() == pytest.approx([2 / 3, 1, math.nan, math.nan], nan_ok=True)
    [finding] = analysis.audit("out").query("kind == 'unrecorded-metric'")["detail"]
    assert "seed 2-3" in finding


def test_a_longer_run_is_measured_up_to_its_familys_budget():
    longer = {"episodes": [*RISING, *((1000 + at, 500) for at in range(1, 30))], "settings": {"steps": 2000}}
    store({"none": [RISING], "x": [longer | {"steps": 2000}]}, metrics={"speed": {"steps_to": 200}})
    assert analysis.run_scores("out")["speed"].tolist() == [1000, 1000]


def test_a_source_that_lacks_a_threshold_gets_it_from_the_others_unless_it_is_packed():
    store({"none": [RISING]}, metrics={"speed": {"steps_to": 50}})
    store({"x": [RISING]}, root="plain")
    analysis.pack("plain", out="packed")
    assert analysis.run_scores(["out", "plain"])["speed"].tolist() == [600, 600]
    assert analysis.audit(["out", "packed"]).query("kind == 'unrecorded-metric'")["arms"].tolist() == ["x"]
    store({"y": [RISING]}, root="other", metrics={"speed": {"steps_to": 60}})
    with pytest.raises(analysis.InputError, match="define the metric speed differently"):
        analysis.run_scores(["out", "other"])
