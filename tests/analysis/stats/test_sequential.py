"""The sequential rule, and the simulation of it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ablate_format.decide import looks
from analysis.stats.sequential import VERDICTS, Rule
from benchmarks import deciding
from tests.analysis.stats import made

RULE = Rule(looks(256), comparisons=12, margin=50, reach=500)


@pytest.mark.parametrize(
    ("differences", "low", "high", "verdict"),
    [
        ([0] * 64, -63.410, 63.410, None),
        ([0] * 96, -41.288, 41.288, "equivalent"),
        ([200, 300] * 8, 6.627, 493.373, "better"),
        ([-200, 0] * 32, -179.374, -20.626, "worse"),
        ([-500] * 3 + [0] * 125, -49.945, 26.508, "equivalent"),
        ([-500] * 4 + [0] * 124, -56.093, 24.843, None),
    ],
)
def test_the_worked_values(differences, low, high, verdict):
    look = RULE.look(np.array(differences, float))
    assert (look.n, look.verdict) == (len(differences), verdict)
    assert (look.low, look.high) == pytest.approx((low, high), abs=5e-4)


def test_without_a_reach_it_is_students_interval_at_the_looks_share_of_5_percent():
    differences = np.random.default_rng(0).normal(3, 2, 32)
    expected = stats.ttest_1samp(differences, 0).confidence_interval(1 - 0.05 / 3 * 32 / (16 + 32 + 40))
    assert Rule(looks(40), 3, 1, 0).look(differences)[2:4] == pytest.approx(expected)


def test_a_sure_difference_inside_the_margin_is_equivalent_and_an_interval_that_touches_decides_nothing():
    exact = Rule([16], 1, margin=2, reach=0)
    assert [exact.look(np.full(16, each)).verdict for each in (1.0, 2.0, -2.0)] == ["equivalent", "better", "worse"]
    assert exact._replace(margin=0).look(np.zeros(16)).verdict is None


@given(st.integers(0, 1000), st.floats(-300, 300), st.floats(0.01, 100))
def test_the_verdict_follows_a_change_of_units_and_of_direction(seed, mean, factor):
    differences = np.random.default_rng(seed).normal(mean, 40, 96)
    look = RULE.look(differences)
    scaled = RULE._replace(margin=50 * factor, reach=500 * factor).look(-factor * differences, sign=-1)
    assert scaled.verdict == look.verdict
    assert (scaled.low, scaled.high) == pytest.approx((-factor * look.high, -factor * look.low))


def test_the_benchmark_stops_each_arm_where_the_report_does():
    populations = [deciding.humps(0, 400 + 25 * index, 0.02, 40) for index in (6, *range(12))]
    scores = deciding.Truth(populations, 50).draw(np.random.default_rng(0), 1)
    verdicts, seeds = deciding.decide(scores, 50)
    found = made.decisions({f"arm {index}": each for index, each in enumerate(scores[0])}, {"margin": 50}).values()
    assert [(each.looks[-1].verdict, each.n) for each in found] == [
        (VERDICTS[verdict], n) for verdict, n in zip(verdicts[0], seeds[0], strict=True)
    ]
    assert {each.verdict for each in found} >= {"better", "worse", "equivalent"}


def test_the_benchmarks_differences_are_zero_or_the_margin_and_it_knows_a_false_verdict():
    for _, truths in deciding.made_up():
        assert truths["0"].differences == pytest.approx(np.zeros(12), abs=1e-9)
        assert abs(truths["the margin"].differences[0]) == pytest.approx(50)
    every = np.array([[VERDICTS.index(each)] for each in (None, "equivalent", "better", "worse")])
    false = deciding.is_false(every, np.array([-50, -10, 0, 50]), 50)
    assert false.astype(int).tolist() == [[0, 0, 0, 0], [1, 0, 0, 1], [1, 1, 1, 0], [0, 0, 1, 1]]


@pytest.mark.slow
def test_false_verdicts_are_rare_where_cheaper_rules_give_many():
    """With 1,000 families, a true 5% comes out under 7% all but once in 400."""
    generator, worst = np.random.default_rng(0), dict.fromkeys(deciding.RULES, 0.0)
    for _, truths in deciding.made_up():
        for truth in truths.values():
            for name, outcome in deciding.simulate(truth, 1000, generator).items():
                worst[name] = max(worst[name], outcome.false)
    assert 0.02 < worst["the rule"] < 0.07
    assert min(worst["larger term"], worst["t alone"]) > 0.1
