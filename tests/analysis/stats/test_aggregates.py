"""From the families of several environments to the rows of aggregates.csv and profiles.csv."""

import numpy as np
import pytest
from scipy import stats

from analysis.stats import bootstrap
from benchmarks.coverage import study


def pooled(arms, points=("",)):
    """The same scores in two environments, where 0 and 1 are already the scale."""
    scores = {(env, point, arm): np.array(own) for env in "12" for point in points for arm, own in arms.items()}
    return study(scores, scaled=True)


def test_each_arm_but_the_baseline_has_a_probability_of_improvement_over_it():
    rows = pooled({"none": [0.1, 0.5], "x": [0.3, 0.9]}).aggregates
    assert rows[["arm", "statistic", "baseline", "envs", "n"]].to_numpy().tolist() == [
        *([arm, name, "", 2, 4] for arm in ("none", "x") for name in ("iqm", "optimality_gap")),
        ["x", "improvement", "none", 2, 4],
    ]
    assert rows["value"].tolist() == pytest.approx([0.3, 0.7, 0.6, 0.4, 0.75])
    assert rows.iloc[4][["low", "high"]].tolist() == pytest.approx(
        stats.binomtest(3, 4).proportion_ci(method="wilsoncc")
    )


def test_an_arm_that_stopped_early_counts_its_own_runs_and_the_fewer_in_a_comparison():
    rows = pooled({"none": [0.0] * 8, "x": [1.0] * 2}).aggregates.set_index(["arm", "statistic"])
    assert rows["n"].tolist() == [16, 16, 4, 4, 4]
    assert rows["low"]["x", "improvement"] == pytest.approx(stats.binomtest(4, 4).proportion_ci(method="wilsoncc").low)


def test_one_shared_environment_is_no_pool():
    scores = {("1", "", "none"): np.ones(2), ("1", "", "x"): np.ones(2), ("2", "", "none"): np.ones(2)}
    assert study(scores, scaled=True).aggregates.empty


@pytest.mark.parametrize(("low", "high", "span"), [(0.3, 0.6, (0, 1)), (-0.3, 1.6, (-0.5, 1.75))])
def test_a_profile_spans_the_scale_and_all_but_the_outlying_scores_in_quarters(low, high, span):
    profile = pooled({"none": [-90, *np.linspace(low, high, 98), 90]}).profiles
    assert (profile["threshold"].min(), profile["threshold"].max()) == span
    assert profile["share"].iloc[[0, -1]].tolist() == pytest.approx([0.99, 0.01])


def test_cross_validated_scores_count_as_fewer_runs():
    """25 runs whose errors are 1.25 times as large are worth 16."""
    rows = pooled({"none": [0.0] * 25, "x": [1.0] * 25}, ("lr=1", "lr=2")).aggregates.query(
        "statistic == 'improvement'"
    )
    expected = [stats.binomtest(n, n).proportion_ci(method="wilsoncc").low for n in (50, 50, 32)]
    assert rows["low"].tolist() == pytest.approx(expected)


def test_many_environments_that_matter_share_their_degrees_of_freedom():
    """Three runs in each of twenty need more than the normal 1.96 standard errors, and far less than Student's 4.3."""
    scores = np.array([-1.0, 0, 1]) - 50
    estimate = bootstrap.optimality_gap([scores] * 20)
    assert 1.96 < (estimate.high - estimate.value) / (1 / 60) ** 0.5 < 3.2
