"""Sweeps and factorial designs."""

import numpy as np
import pytest
from scipy import stats

import analysis
from benchmarks import coverage
from tests.analysis.folders import DESIGN, flat, store


def test_each_half_of_the_seeds_is_scored_where_the_other_half_did_best():
    store({"none": flat(10, 1, 10, 3), "x": flat(5, 6, 7, 8)}, point="lr=1")
    store({"none": flat(2, 9, 4, 9), "x": flat(50, 60, 70, 80)}, point="lr=2")
    tuned = analysis.summary("out").query("point == 'tuned' and metric == 'final'").set_index("arm")
    assert tuned["mean"].to_dict() == {"none": (2 + 1 + 4 + 3) / 4, "x": 65}
    plain = stats.ttest_1samp([50, 60, 70, 80], 0).confidence_interval()
    assert tuned["high"]["x"] - 65 == pytest.approx(1.25 * (plain.high - 65))

    differences = analysis.comparisons("out").query("metric == 'final'").set_index("point")["difference"]
    assert differences.to_dict() == {"lr=1": 0.5, "lr=2": 59, "tuned": 62.5}
    row = analysis.sensitivity("out").set_index("arm").loc["x"]
    assert row[["best_point", "worst_point", "held_out_points"]].tolist() == ["lr=2", "lr=1", "lr=2"]
    assert row["low"] < row["sensitivity"] == 58.5 < row["high"]


def test_tuning_on_noise_gains_nothing():
    noise = np.random.default_rng(0).normal(size=(400, 5, 4))
    experiment = coverage.study({(str(at), f"x={x}", "a"): noise[at, x] for at in range(400) for x in range(5)})
    tuned = experiment.summary.query("point == 'tuned' and metric == 'final'")["mean"]
    assert noise.mean(2).max(1).mean() > 0.5
    assert abs(tuned.mean()) < 0.1


def test_one_point_is_no_sweep_and_one_seed_cannot_be_held_out():
    store({"none": flat(1)}, point="lr=1")
    assert analysis.sensitivity("out").empty
    store({"none": flat(2)}, point="lr=2")
    assert set(analysis.report("out", figures="none")["point"]) == {"lr=1", "lr=2"}


def test_main_effects_and_interactions():
    luck, noise = np.array([0, 100, 200, 300]), np.array([0.1, -0.1, 0.2, -0.2])
    cells = {"none": luck, "a": luck + 10, "b": luck + noise, "a+b": luck + 4}
    store({arm: flat(*scores) for arm, scores in cells.items()}, **DESIGN)
    effects = analysis.factorial("out").query("metric == 'final'")
    assert effects[["factor", "second_factor"]].to_numpy().tolist() == [["a", ""], ["b", ""], ["a", "b"]]
    assert effects["effect"].tolist() == pytest.approx([7, -3, -6])
    assert effects["verdict"].tolist() == ["better", "worse", "worse"]
    expected = stats.ttest_rel(cells["a+b"] - cells["b"], cells["a"] - cells["none"])
    assert effects.iloc[2][["low", "high", "p"]].tolist() == pytest.approx(
        [*expected.confidence_interval(), expected[1]]
    )


def test_effects_use_the_seeds_that_every_combination_has():
    store({"none": flat(0, 0, 50), "a": flat(1, 2), "b": flat(0, 0), "a+b": flat(1, 2)}, **DESIGN)
    assert analysis.factorial("out").iloc[0][["n", "effect"]].tolist() == [2, 1.5]
    store({"none": flat(0, 0), "a": flat(1, 2)}, root="partial", **DESIGN)
    assert analysis.factorial("partial").empty
