"""Which runs a look rests on, and what the first one freezes."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablate_format.metrics import parse_metrics
from analysis import InputError
from tests.analysis.stats.made import BUDGET, DIVERGED, ENV, FAILED, decisions, experiment, terms

METRICS = parse_metrics({"speed": {"steps_to": 475}, "cost": {"info": "cost", "better": "lower"}}, [ENV])


def frozen(arms, decide=None, **fields):
    [family] = experiment(arms, decide or {}, **fields).terms.frozen
    return family.best, family.random, family.reach, family.margin


def test_an_arm_that_does_nothing_is_equivalent_and_one_that_cannot_learn_is_worse():
    baseline = np.random.default_rng(0).normal(400, 60, 256)
    found = decisions({"none": baseline, "idle": baseline, "stuck": [20] * 256}, {}, random=20)
    assert [(each.verdict, each.n, each.open) for each in found.values()] == [
        ("equivalent", 96, False),
        ("worse", 16, False),
    ]
    assert [look.n for look in found["idle"].looks] == [16, 32, 64, 96]


def test_a_worked_value_comes_out_of_a_family_of_twelve_arms():
    arms = {"none": [250] * 16, "x": [450, 550] * 8} | {f"idle {index}": [250] * 16 for index in range(11)}
    [look] = decisions(arms, {})["x"].looks
    assert look == pytest.approx((16, 250, 6.627, 493.373, "better"), abs=5e-4)


def test_the_first_look_freezes_the_best_mean_the_margin_and_the_reach():
    arms = {"none": [100] * 15 + [-60] + [-900] * 16, "x": [200, 400] * 8 + [9000] * 16}
    assert frozen(arms, random=20) == (300, 20, 360, 28)
    assert frozen(arms, {"margin": "50%"}, random=-100) == (300, -100, 400, 200)
    assert frozen(arms, {"margin": {ENV: 7}}, random=20)[3] == 7


def test_at_the_cap_an_arm_is_undecided_and_before_it_open():
    arms = {"none": [100] * 40, "x": [100] * 35}
    at_cap, before = decisions(arms, {"max_seeds": 34})["x"], decisions(arms, {})["x"]
    assert ([look.n for look in at_cap.looks], at_cap.verdict, at_cap.open) == ([16, 32, 34], "undecided", False)
    assert (before.n, before.next_look, before.more_seeds, before.more_baseline_seeds) == (32, 64, 29, 24)


def test_a_diverged_run_counts_as_the_worst_of_random_play_and_its_looks_done_runs():
    arms = {"none": [100] * 32, "x": [DIVERGED] + [100] * 31, "y": [100] * 20 + [-220] + [100] * 11}
    assert [look.difference for look in decisions(arms, random=20)["x"].looks] == [-80 / 16, -320 / 32]


def test_a_run_after_an_arm_stopped_does_not_set_a_diverged_runs_score():
    arms = {"none": [100] * 32, "x": [DIVERGED] + [100] * 31, "stopped": [0] * 16 + [-999] * 16}
    found = decisions(arms)
    assert (found["stopped"].n, found["x"].looks[1].difference) == (16, -100 / 32)


@pytest.mark.slow
@given(st.integers(0, 1000), st.sampled_from([16, 20, 32, 50]))
def test_later_seeds_never_rewrite_a_look(seed, kept):
    random = np.random.default_rng(seed)
    arms = {
        arm: [DIVERGED if random.random() < 0.1 else random.normal(mean, 5 * (1 + at)) for at in range(64)]
        for arm, mean in {"none": 300, "a": 300, "b": 100, "c": 600}.items()
    }
    earlier, later = decisions({arm: scores[:kept] for arm, scores in arms.items()}, {}), decisions(arms, {})
    for arm, each in earlier.items():
        assert each.looks
        assert later[arm].looks[: len(each.looks)] == each.looks
        assert later[arm].margin == each.margin


@pytest.mark.parametrize("lost", [FAILED, math.nan])
def test_a_run_without_a_score_holds_its_look_open_and_no_other_seed_replaces_it(lost):
    found = decisions({"none": [100] * 96, "x": [100] * 20 + [lost] + [100] * 75, "y": [100] * 96})
    assert (found["x"].n, found["x"].open, found["x"].more_seeds) == (16, True, 1)
    assert found["x"].held[0].startswith("seed 20 of x: ")
    assert found["y"].verdict == "equivalent"


def test_the_first_look_waits_for_every_arm():
    found = decisions({"none": [100] * 16, "x": [0] * 16, "late": [100] * 10})
    assert [(each.n, each.margin, each.more_seeds) for each in found.values()] == [(0, None, 0), (0, None, 6)]
    assert [each.held for each in found.values()] == [["it waits for late"], []]


def test_a_diverged_run_waits_for_an_arm_that_could_still_lower_its_score():
    arms = {"none": [100] * 32, "x": [DIVERGED] + [100] * 31, "y": [100] * 31 + [FAILED], "z": [100] * 32}
    found = decisions(arms)
    assert {arm: each.n for arm, each in found.items()} == {"x": 16, "y": 16, "z": 32}
    assert found["x"].held == ["it waits for y"]


def test_a_gap_in_shared_seeds_is_a_missing_run_and_unrelated_seeds_are_taken_in_their_order():
    gap = {seed: 0 for seed in range(40) if seed != 3}
    assert decisions({"none": [500] * 40, "x": gap}, ours=False)["x"].more_seeds == 1
    named = {f"run-{index}": 400 - index for index in range(20, 0, -1)}
    [look] = decisions({"none": {1000 + seed: 0 for seed in range(16)}, "x": named}, ours=False)["x"].looks
    assert look.difference == 400 - 8.5


@pytest.mark.parametrize(("first", "n"), [(7, 0), (8, 16)])
def test_seeds_count_as_shared_if_they_are_most_of_the_smaller_arms(first, n):
    """Of x's 16, the baseline has 9 or 8. If they are shared, x lacks the lowest ones."""
    arms = {"none": dict.fromkeys([*range(16), *range(100, 130)], 1), "x": dict.fromkeys(range(first, first + 16), 1)}
    assert decisions(arms, ours=False)["x"].n == n


def test_an_info_metric_is_decided_in_its_direction_from_the_start_of_training():
    """Each made-up curve starts at 0. A diverged run has no value of its own, and counts as the highest cost."""
    arms = {"none": [{"cost": -2}] * 16, "x": [{"final": DIVERGED}] + [{"cost": -10}] * 15}
    assert frozen(arms, {"metric": "cost"}, metrics=METRICS) == pytest.approx((-9.5, 0, 9.5, 0.95))
    assert decisions(arms, {"metric": "cost"}, metrics=METRICS)["x"].verdict == "better"


def test_the_reach_of_small_scores_is_small():
    assert frozen({"none": [0.1] * 16, "x": [0.2] * 16})[2] == pytest.approx(0.2)


def test_the_same_seeds_are_paired_whatever_else_an_arm_has():
    luck = np.random.default_rng(0).normal(500, 300, 40)
    [look] = decisions({"none": dict(enumerate(luck)), "x": dict(enumerate(luck[:20]))})["x"].looks
    assert look.difference == 0


def swept(fresh=16):
    """The pilots favour lr=2 for the baseline and lr=1 for x. The later seeds would favour the other point."""
    return {
        ("none", "lr=1"): [10] * 8 + [900] * fresh,
        ("none", "lr=2"): [20] * 8 + [100] * fresh,
        ("x", "lr=1"): [40] * 8 + [500] * fresh,
        ("x", "lr=2"): [30] * 8 + [900] * fresh,
    }


def test_pilots_choose_the_point_and_fresh_seeds_alone_decide():
    found = experiment(swept(), {})
    [decision], [family] = found.standing.decisions, found.headline
    assert (family.point, decision.point, decision.pilots) == ("tuned", "lr=1", 8)
    assert (decision.looks[0].difference, decision.verdict) == (400, "better")
    assert found.terms.frozen[0].points == {"none": "lr=2", "x": "lr=1"}
    tuned = found.summary.query("point == 'tuned' and metric == 'final'")
    assert tuned[["n", "mean"]].to_numpy().tolist() == [[16, 100], [16, 500]]
    assert (found.widening(family), found.chosen(family, "x")) == (1, ["lr=1"])
    assert set(found.comparisons.query("test == 'sequential'")["point"]) == {"tuned"}


def test_a_sweep_with_pilots_alone_needs_a_whole_look_and_is_shown_cross_validated():
    found = experiment(swept(fresh=0), {})
    [decision], [family] = found.standing.decisions, found.headline
    assert (decision.n, decision.more_seeds, decision.more_baseline_seeds) == (0, 16, 16)
    assert (found.widening(family), len(found.families[family]["x"])) == (1.25, 8)


@pytest.mark.slow
def test_a_studys_own_seeds_are_its_pilots_and_a_failed_pilot_is_waited_for():
    arms = swept() | {("x", "lr=2"): [30, FAILED, 30]}
    [decision] = decisions(arms, {}, terms=terms(dict.fromkeys(["none", "x"], ("lr=1", "lr=2")), range(3))).values()
    assert (decision.point, decision.pilots, decision.more_seeds) == (None, 3, 1 + 16)
    assert decision.held == ["seed 1 of x, lr=2: failed"]


def test_a_point_that_diverges_is_not_chosen_for_its_last_episodes():
    assert decisions(swept() | {("x", "lr=1"): [DIVERGED] * 8})["x"].point == "lr=2"


def test_every_point_of_a_condition_is_decided_and_tuned_within_it():
    plain = {(arm, f"reward_scale={scale}"): [scale] * 16 for arm in ("none", "x") for scale in (1, 9)}
    found = experiment(plain, {}).standing.decisions
    assert [(each.family.point, each.pilots, each.n) for each in found] == [
        ("reward_scale=1", 0, 16),
        ("reward_scale=9", 0, 16),
    ]
    crossed = {
        (arm, f"lr={lr},reward_scale={scale}"): [-abs(lr - scale)] * 24
        for arm in ("none", "x")
        for lr in (1, 9)
        for scale in (1, 9)
    }
    assert {each.family.point: each.point for each in experiment(crossed, {}).standing.decisions} == {
        "reward_scale=1,tuned": "lr=1,reward_scale=1",
        "reward_scale=9,tuned": "lr=9,reward_scale=9",
    }


def test_an_arms_own_sweep_is_decided_against_the_unswept_baseline_on_the_same_fresh_seeds():
    arms = {"none": list(range(24)), ("gc", "max_norm=1"): [0] * 8, ("gc", "max_norm=2"): list(range(24))}
    decision = decisions(arms)["gc"]
    assert (decision.family.point, decision.point, decision.looks[0].difference) == ("tuned", "max_norm=2", 0)


def test_an_arm_that_ran_no_pilots_loses_no_seed_to_them_and_is_compared_once():
    fresh = dict.fromkeys(range(8, 24), 5)
    arms = {"none": fresh, "x": fresh, ("gc", "max_norm=1"): [0] * 8, ("gc", "max_norm=2"): [5] * 24}
    assert [each.n for each in decisions(arms).values()] == [16, 16]
    assert set(experiment(arms, {}).comparisons["point"]) == {"tuned"}


def test_fewer_steps_are_better_and_the_budget_stands_for_random_play():
    arms = {"none": [{"speed": 800}] * 16, "fast": [{"speed": 200}] * 16, "never": [{"speed": BUDGET}] * 16}
    assert frozen(arms, {"metric": "speed"}, metrics=METRICS) == (200, BUDGET, 800, 80)
    found = decisions(arms, {"metric": "speed"}, metrics=METRICS)
    assert (found["fast"].verdict, found["fast"].looks[0].difference) == ("better", -600)


def test_pilots_choose_in_the_direction_of_the_metric_that_is_decided():
    arms = {(arm, f"lr={lr}"): [{"final": lr, "speed": 100 * lr}] * 8 for arm in ("none", "x") for lr in (2, 1)}
    assert decisions(arms, {"metric": "speed"}, metrics=METRICS)["x"].point == "lr=1"
    assert decisions(arms, {}, metrics=METRICS)["x"].point == "lr=2"


def test_without_a_random_score_the_start_of_training_stands_in_and_that_is_said():
    arms = {"none": [100] * 16, "x": [300] * 16}  # each curve starts at a fifth of its end
    assert frozen(arms, random=None) == (300, 40, 260, 26)
    assert "takes the start of training for random play" in experiment(arms, {}, random=None).caveats[0]
    assert experiment(arms, {}).caveats == []


def test_final_scores_without_a_random_score_need_a_margin_in_their_units():
    arms, table = {"none": [100] * 16, "x": [300] * 16}, {"random": None, "units": {ENV: "final scores"}}
    with pytest.raises(InputError, match="give --margin in the score's units, or --reference or --score-range"):
        frozen(arms, **table)
    assert frozen(arms, {"margin": 5}, **table) == (300, None, 200, 5)
    assert "allow for no collapse" in experiment(arms, {"margin": 5}, **table).caveats[0]


def test_nothing_is_equivalent_by_a_share_of_no_lead_and_that_is_said():
    found = experiment({"none": [5] * 256, "x": [5] * 256}, {}, random=10)
    assert [(each.verdict, each.n, each.margin) for each in found.standing.decisions] == [("undecided", 256, 0)]
    assert "the margin is 0" in found.caveats[0]


def test_a_run_far_beyond_the_reach_is_named():
    def caveats(score):
        return experiment({"none": [100] * 17, "x": [100] * 16 + [score]}, {}).caveats

    assert caveats(-90) == []
    assert "a run lies 250 from the best arm's mean" in caveats(-150)[0]


def test_an_arm_whose_runs_all_diverged_is_worse():
    assert decisions({"none": [100] * 16, "wild": [DIVERGED] * 16})["wild"].verdict == "worse"
