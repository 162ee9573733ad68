import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from analysis.experiment import Experiment
from analysis.stats import inference
from tests.analysis.stats import made


@given(st.integers(0, 1000), st.integers(2, 12), st.integers(2, 12))
def test_intervals_and_tests_match_scipy(seed, n, m):
    random = np.random.default_rng(seed)
    arm, paired, other = random.normal(1, 2, n), random.normal(size=n), random.normal(size=m)
    assert inference.mean_interval(arm)[1:] == pytest.approx(stats.ttest_1samp(arm, 0).confidence_interval())
    for ours, theirs in [
        (inference.paired_difference(arm, paired), stats.ttest_rel(arm, paired)),
        (inference.welch_difference(arm, other), stats.ttest_ind(arm, other, equal_var=False)),
    ]:
        assert (ours.low, ours.high, ours.p) == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))


def test_one_run_has_no_interval_and_no_test():
    assert np.isnan(inference.mean_interval(np.array([3.0]))[1:]).all()
    assert math.isnan(inference.paired_difference(np.array([3.0]), np.array([1.0])).p)
    assert math.isnan(inference.welch_difference(np.array([3.0]), np.array([1.0, 2.0])).p)


def test_without_spread_the_evidence_grows_with_the_seeds():
    assert inference.paired_difference(np.ones(5), np.ones(5)).p == 1
    assert inference.paired_difference(np.ones(2), np.zeros(2)).p == 0.5
    assert inference.paired_difference(np.full(10, 0.3), np.full(10, 0.1)).p == 2 / 1024
    assert inference.welch_difference(np.ones(2), np.zeros(3)).p == 0.2


def test_holm():
    adjusted = inference.holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.9])
    assert inference.holm(np.array([0.6, 0.7])).tolist() == [1, 1]


@pytest.mark.parametrize(("effect", "comparisons"), [(0.5, 1), (1.0, 10), (-2.0, 6)])
def test_the_seeds_needed_give_80_percent_power_in_simulation(effect, comparisons):
    needed = inference.seeds_needed(inference.Difference(effect, 0, 0, 0, spread=1), comparisons)

    def power(n):
        samples = np.random.default_rng(0).normal(effect, 1, (n, 20_000))
        return np.mean(stats.ttest_1samp(samples, 0).pvalue < 0.05 / comparisons)

    assert power(needed) > 0.79
    assert power(needed - 1) < 0.81


def noncentral_power(effect, freedom, comparisons):
    return stats.nct.sf(stats.t.isf(0.025 / comparisons, freedom), freedom, effect)


@pytest.mark.parametrize(("arms", "needed"), [(1, 34), (10, 58)])
def test_a_reports_seeds_needed_allow_for_all_its_comparisons(arms, needed):
    differences = np.array([-0.5, 0.5, 1.5])  # half a standard deviation
    rows = made.experiment({"none": [0] * 3} | {f"x{index}": differences for index in range(arms)}).comparisons
    assert set(rows.query("metric == 'final'")["seeds_needed"]) == {needed}
    assert [noncentral_power(0.5 * n**0.5, n - 1, arms) > 0.8 for n in (needed - 1, needed)] == [False, True]


@pytest.mark.parametrize(("spread", "freedom"), [(1, 2), (2, 25 / 17)])
def test_the_seeds_that_welchs_test_needs_count_both_arms_degrees_of_freedom(spread, freedom):
    """With variances 1 and v, each further seed per arm adds (1 + v)^2 / (1 + v^2) of them."""
    unit = np.array([-1.0, 0, 1])
    difference = inference.welch_difference(2 * spread + spread * unit, unit)
    effect = 2 * spread / math.hypot(1, spread)
    expected = next(n for n in range(2, 99) if noncentral_power(effect * n**0.5, (n - 1) * freedom, 10) > 0.8)
    assert difference.freedom == pytest.approx(freedom)
    assert inference.seeds_needed(difference, 10) == expected
    assert inference.seeds_needed(difference._replace(freedom=1), 10) > expected


def test_no_number_of_seeds_finds_no_effect():
    assert [inference.seeds_needed(inference.Difference(each, 0, 0, 1, 1), 1) for each in (0, 1e-3)] == [None, None]
    assert inference.seeds_needed(inference.Difference(1, 1, 1, 0.5, 0), 1) is None
    assert inference.seeds_needed(inference.Difference(100, 0, 0, 0.1, 1), 1) == 2


@pytest.mark.parametrize("test", [inference.paired_difference, inference.welch_difference])
def test_widening_multiplies_the_standard_error(test):
    arm, baseline = np.random.default_rng(0).normal(size=(2, 5))
    plain, wide = test(arm, baseline), test(arm, baseline, 1.25)
    assert wide.high - wide.estimate == pytest.approx(1.25 * (plain.high - plain.estimate))


def test_welchs_test_needs_two_runs_on_each_side_and_a_spread_on_one():
    assert math.isnan(inference.welch_difference(np.array([1.0, 2.0]), np.array([3.0])).low)
    arm = np.array([1.0, 2, 4, 8])
    assert inference.welch_difference(arm, np.zeros(3)).p == pytest.approx(stats.ttest_1samp(arm, 0).pvalue)
    assert inference.seeds_needed(inference.paired_difference(np.ones(2), np.zeros(2)), 1) is None


def test_a_verdict_does_not_depend_on_the_units():
    rows = made.experiment({"none": [0, 0, 0], "x": [1e-3, 1.1e-3, 0.9e-3]}).comparisons
    assert rows["verdict"].tolist() == ["better", "better"]


def test_another_tools_runs_are_not_paired_with_ours():
    ours, theirs = made.results({"none": [1, 2, 3]}), made.results({"x": [2, 4, 5]}, ours=False)
    both = replace(ours, arms=["none", "x"], runs=[*ours.runs, *theirs.runs])
    assert set(Experiment(both).comparisons["test"]) == {"welch"}
