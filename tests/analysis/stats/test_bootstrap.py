"""Aggregates across environments."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import analysis
from analysis.stats import bootstrap
from benchmarks import coverage
from tests.analysis.folders import flat, store


@pytest.mark.slow
@given(st.integers(0, 1000), st.integers(2, 6), st.integers(2, 9))
def test_estimates_match_scipy_and_lie_in_their_intervals(seed, envs, runs):
    ours, theirs = np.random.default_rng(seed).normal(0.7, 0.5, (2, envs, runs)).round(1)
    wins = np.mean([stats.mannwhitneyu(a, b).statistic / runs**2 for a, b in zip(ours, theirs, strict=True)])
    for estimate, expected in [
        (bootstrap.iqm(list(ours)), stats.trim_mean(ours, 0.25, axis=None)),
        (bootstrap.optimality_gap(list(ours)), 1 - np.minimum(ours, 1).mean()),
        (bootstrap.probability_of_improvement(list(ours), list(theirs)), wins),
        (bootstrap.profile(list(ours), np.array([0.5]))[0], (ours > 0.5).mean()),
    ]:
        assert estimate.value == pytest.approx(expected)
        assert estimate.low <= estimate.value <= estimate.high


@given(st.integers(0, 1000), st.floats(0.1, 100), st.floats(-10, 10))
def test_the_iqm_and_its_interval_follow_a_change_of_units(seed, factor, shift):
    scores = np.random.default_rng(seed).normal(size=(3, 4))
    expected = np.array(bootstrap.iqm(list(scores))) * factor + shift
    assert bootstrap.iqm(list(scores * factor + shift)) == pytest.approx(expected, abs=1e-6)


def test_an_environment_with_more_runs_weighs_no_more():
    assert bootstrap.iqm([np.zeros(2), np.ones(10)]).value == pytest.approx(0.5)
    assert bootstrap.optimality_gap([np.zeros(2), np.ones(10)]).value == pytest.approx(0.5)


@pytest.mark.parametrize("above", [0, 2, 6])
def test_shares_have_wilson_intervals_even_when_every_run_is_on_one_side(above):
    [share] = bootstrap.profile(list((np.arange(6) < above).reshape(2, 3) * 1.0), np.array([0.0]))
    assert share[1:] == pytest.approx(stats.binomtest(above, 6).proportion_ci(method="wilsoncc"), abs=1e-4)


def test_every_environments_runs_count_in_a_share():
    [share] = bootstrap.profile([np.array([0.0, 1, 1])] * 5, np.array([0.5]))
    assert share[1:] == pytest.approx(stats.binomtest(10, 15).proportion_ci(method="wilsoncc"), abs=1e-4)


def test_the_interval_reaches_as_far_as_the_longer_tail_on_either_side():
    assert bootstrap.optimality_gap([np.array([1.0, 1.1, 1.2])] * 2).high > 0.01
    skewed = np.r_[np.zeros(16), np.ones(4)]  # one more 1 would enter the middle half
    up, down = bootstrap.iqm([skewed] * 2), bootstrap.iqm([-skewed] * 2)
    assert up.high - up.value == pytest.approx(down.value - down.low, rel=0.2)


def test_an_environment_without_any_spread_does_not_widen_the_interval():
    varying = [np.array([-1.0, 0, 1]) - 50] * 10
    alone, halved = bootstrap.optimality_gap(varying), bootstrap.optimality_gap([*varying, *[np.ones(3)] * 10])
    assert halved.high - halved.value == pytest.approx((alone.high - alone.value) / 2, rel=0.05)


def test_one_run_has_no_interval():
    assert np.isnan(bootstrap.iqm([np.ones(1), np.arange(3.0)])[1:]).all()


@pytest.mark.slow
def test_intervals_cover_at_three_seeds():
    """A quick form of the benchmark, whose bounds allow for its few trials. A plain bootstrap covers under 85%."""
    rates = coverage.rates(coverage.Noise(coverage.normal_population(), 0), 3, trials=100)
    for name, rate in rates.items():
        assert rate < 0.12 if name.startswith(coverage.FALSE_VERDICTS) else rate > 0.88, name
    # An interval that always covers says nothing. These rest on a thousand intervals each.
    for name in ("mean, and each point of a curve", "difference, paired", "difference, Welch", "tuned difference"):
        assert rates[name] < 0.985, name


@pytest.mark.slow
@pytest.mark.parametrize("statistic", [bootstrap.iqm, bootstrap.optimality_gap])
def test_bootstrap_intervals_cover_neither_too_seldom_nor_too_often(statistic):
    """Far below 1 and symmetric about -1, the true IQM is -1 and the gap 2."""
    truth = -1 if statistic is bootstrap.iqm else 2
    estimates = [statistic(list(each)) for each in np.random.default_rng(0).normal(-1, 0.3, (600, 2, 20))]
    assert 0.93 < np.mean([each.low <= truth <= each.high for each in estimates]) < 0.99


@pytest.mark.parametrize("widening", [1, 1.25])
def test_with_many_runs_the_intervals_are_those_of_normal_theory(widening):
    """The gap is a mean here, and the IQM's variance is the winsorized one over the square of the half that is kept."""
    scores = -1 + 0.3 * stats.norm.ppf((np.arange(400) + 0.5) / 400)
    winsorized = scores.clip(*np.quantile(scores, [0.25, 0.75]))
    for statistic, spread in [(bootstrap.optimality_gap, scores.std()), (bootstrap.iqm, winsorized.std() / 0.5)]:
        estimate = statistic([scores, scores], widening)
        assert (estimate.high - estimate.low) / 2 == pytest.approx(1.96 * widening * spread / 800**0.5, rel=0.1)


@pytest.mark.parametrize("runs", [3, 5])
def test_with_one_environment_that_varies_the_gaps_interval_is_students(runs):
    scores = np.arange(runs) / 10 - 50
    expected = stats.ttest_1samp((1 - scores) / 2, 0).confidence_interval()
    estimate = bootstrap.optimality_gap([scores, np.ones(runs)])
    assert estimate.high - estimate.value == pytest.approx((expected.high - expected.low) / 2, rel=0.05)


def two_environments():
    store({"none": flat(10, 30), "x": flat(90, 110)}, env="ALE/MsPacman-v5", random=0)
    store({"none": flat(-10, -10), "x": flat(0, 20)}, env="Pong-v0", random=-10)


def iqms(**options):
    return analysis.aggregates("out", **options).query("statistic == 'iqm'").set_index("arm")["value"].to_dict()


def test_scores_are_scaled_from_random_to_the_best_arm_and_a_hopeless_environment_is_named():
    two_environments()
    store({"none": flat(1, 2), "x": flat(1, 2)}, env="Hard-v0", random=5)
    store({"none": flat(7, 8)}, env="Partial-v0", random=5)
    with pytest.warns(analysis.InputWarning) as caught:
        assert iqms() == pytest.approx({"none": (0 + 0.1) / 2, "x": (0.9 + 1.1) / 2})
    assert [str(each.message).split(", since ")[1] for each in caught] == [
        "no arm is above the random policy: Hard-v0",
        "some arm has no finished run in them: Partial-v0",
    ]


def test_a_reference_is_matched_by_game_and_the_measured_random_score_is_kept():
    two_environments()
    store({"none": flat(1, 2), "x": flat(1, 2)}, env="ALE/Pacman-v5")
    Path("scores.csv").write_text("Game;Random;Human\nms_pacman;99,5;200\npong;-20,7;30\n")
    with pytest.warns(analysis.InputWarning, match="no score for them: ALE/Pacman-v5"):
        assert iqms(reference="scores.csv") == pytest.approx({"none": 0.05 / 2, "x": (0.45 + 0.55) / 2})


def test_imported_logs_need_a_reference_or_a_range():
    Path("out").mkdir()
    rows = [
        f"{env},{arm},{seed},{base + seed}" for env in "ab" for arm, base in (("p", 2), ("q", 6)) for seed in (0, 1)
    ]
    Path("out/finals.csv").write_text("\n".join(["task,method,seed,score", *rows, ""]))
    with pytest.warns(analysis.InputWarning, match="give --reference or --score-range"):
        assert iqms() == {}
    assert iqms(score_range=(0, 10)) == pytest.approx({"p": 0.25, "q": 0.65})
    Path("out/scores.csv").write_text("env,random,reference\na,2,12\nb,2,12\n")
    assert iqms(reference="out/scores.csv") == pytest.approx({"p": 0.05, "q": 0.45})
    assert analysis.audit("out", reference="out/scores.csv")["kind"].tolist().count("not-above-random") == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("game,random\npong,1\n", "line 1: expected a header"),
        ("game,random,human\npong,1,2\nPong,1,3\n", "line 3: Pong has a row already"),
        ("game,random,human\npong,1,\n", "line 2: the cell under 'human' for Pong-v0 is empty"),
        ("game,random,human\nms_pacman,1,2\nmspacman,1,3\n", "line 3: this row and line 2 both fit"),
    ],
)
def test_a_bad_reference_is_refused(content, message):
    two_environments()
    Path("scores.csv").write_text(content)
    with pytest.raises(analysis.InputError, match=message):
        iqms(reference="scores.csv")
