import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from analysis.stats import inference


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


@pytest.mark.parametrize(("effect", "comparisons"), [(0.5, 1), (1.0, 10), (-2.0, 6)])
def test_the_seeds_needed_give_80_percent_power_in_simulation(effect, comparisons):
    needed = inference.seeds_needed(inference.Difference(effect, 0, 0, 0, spread=1), comparisons)

    def power(n):
        samples = np.random.default_rng(0).normal(effect, 1, (n, 20_000))
        return np.mean(stats.ttest_1samp(samples, 0).pvalue < 0.05 / comparisons)

    assert power(needed) > 0.79
    assert power(needed - 1) < 0.81
