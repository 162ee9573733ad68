"""A study's own metrics, in the scores, the comparisons and tuning."""

import math

import numpy as np

from ablate_format.metrics import parse_metrics
from analysis.data.scores import per_run
from tests.analysis.folders import DESIGN
from tests.analysis.stats.made import BUDGET, DIVERGED, ENV, experiment

METRICS = parse_metrics(
    {"speed": {"steps_to": 475}, "success": {"info": "is_success"}, "cost": {"info": "cost", "better": "lower"}}, [ENV]
)


def runs(*values):
    return [dict.fromkeys(METRICS, value) for value in values]


def test_a_verdict_respects_the_direction_and_the_difference_keeps_its_sign():
    found = experiment({"none": runs(500, 600, 700), "x": runs(100, 201, 299)}, metrics=METRICS)
    rows = found.comparisons.set_index("metric").loc[list(METRICS)]
    assert rows[["difference", "verdict"]].to_numpy().tolist() == [[-400, "better"], [-400, "worse"], [-400, "better"]]
    assert found.metrics["speed"] == ("speed (steps to 475)", True)
    assert found.summary.query("arm == 'x'")["random"].notna().tolist() == [True, True, False, False, False]


def test_a_factors_effect_respects_the_direction():
    cells = {"none": runs(90, 91, 92), "a": runs(10, 12, 11), "b": runs(90, 92, 91), "a+b": runs(11, 10, 12)}
    effects = experiment(cells, metrics=METRICS, factors=DESIGN["factors"]).factorial
    main = effects.query("factor == 'a' and second_factor == ''").set_index("metric")["verdict"]
    assert main[["speed", "success"]].tolist() == ["better", "worse"]


def test_a_diverged_run_gets_the_worst_info_value_and_keeps_its_steps():
    wild = {"final": DIVERGED, "speed": 300, "success": 5, "cost": 5}
    old = [{"speed": 1, "success": math.nan}, {"final": DIVERGED, "speed": 1}]
    scores = per_run(experiment({"none": runs(2, 8), "x": [wild], "old": old}, metrics=METRICS).trained)
    np.testing.assert_array_equal(scores[list(METRICS)][2:], [[300, 2, 8], [1, np.nan, np.nan], [1, np.nan, np.nan]])


def test_runs_that_never_reach_the_threshold_are_counted():
    found = experiment({"none": [{"speed": BUDGET}, {"speed": 5}], "x": [{"speed": 5}]}, metrics=METRICS)
    assert found.caveats == ["Runs that never reached the threshold of speed count as the budget: 1 of 2 in none"]


def test_cross_validated_tuning_goes_by_the_metric_that_is_decided():
    arms = {(arm, f"lr={lr}"): [{"final": lr, "speed": lr}] * 2 for arm in ("none", "x") for lr in (1, 2)}
    for decide, point in [(None, "lr=2"), ({"metric": "speed"}, "lr=1")]:
        found = experiment(arms, decide, metrics=METRICS)
        assert found.chosen(found.headline[0], "x") == [point]
