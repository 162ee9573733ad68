"""What a report leads with, when the folder has runs that the study has since given up."""

import json
from pathlib import Path

import pytest

import analysis
from ablate_format.decide import TERMS, Decide, terms_of
from analysis.experiment import gather
from tests.analysis.folders import BUDGET, sound, store

pytestmark = pytest.mark.filterwarnings("ignore::analysis.InputWarning")


def folder(finals, listed):
    """`finals` has each arm's final return by point, and `listed` the points that the study still has, by arm."""
    for point, arms in finals.items():
        store({arm: sound(arm, final=final) for arm, final in arms.items()}, point=point)
    study = json.loads(Path("out/study.json").read_text())
    groups = [group for group in study["groups"] if group["point"] in listed.get(group["arm"], ())]
    Path("out/study.json").write_text(json.dumps(study | {"groups": groups, "arms": list(listed)}))


def decided(points):
    steps, decide = {"Toy-v0": BUDGET}, Decide(max_seeds=6)
    terms = terms_of(decide, {}, baseline="none", points=points, steps=steps, algos=["ppo"], seeds=range(6))
    Path("out", TERMS).write_text(terms.model_dump_json())


def sources():
    analysis.pack("out", out="packed")
    return "out", "packed", analysis.load("out")


def both(final):
    return {"none": final, "x": final + 10}


@pytest.mark.parametrize("key", ["lr", "reward_scale"])
def test_a_sweep_that_was_taken_away_does_not_stand_in_for_the_study(key):
    folder({f"{key}=1": both(20), f"{key}=3": both(60), "": both(100)}, {"none": [""], "x": [""]})
    for source in sources():
        found = gather(source)
        assert [family.point for family in found.headline] == [""]
        assert "tuned" not in set(found.summary["point"])
        [finding] = analysis.audit(source).to_dict("records")
        assert (finding["kind"], finding["arms"]) == ("dropped-point", "none; x")
        assert f"No longer in the study: {key}=1 and {key}=3." in finding["detail"]
    assert set(analysis.decide("out").query("point != ''")["point"]) <= {"reward_scale=1", "reward_scale=3"}


def test_a_value_taken_out_of_a_sweep_still_counts_as_tuning_and_is_named():
    kept = ["lr=1", "lr=3"]
    folder({"lr=1": both(20), "lr=2": both(100), "lr=3": both(60)}, {"none": kept, "x": kept})
    for source in sources():
        found = gather(source)
        [family] = found.headline
        assert found.chosen(family, "x") == ["lr=2"]
        [detail] = analysis.audit(source)["detail"]
        assert "still tuned among: lr=2." in detail


def test_the_sweep_of_a_dropped_arm_does_not_hide_the_sequential_verdicts(ablate):
    listed = {"none": [""], "x": [""]}
    folder({"": both(50), "limit=1": {"gone": 20}, "limit=2": {"gone": 30}}, listed)
    decided(listed)
    assert [family.point for family in gather("out").headline] == [""]
    assert "Verdicts are by a sequential test" in ablate("report", "out", "--figures", "none")[1]


def test_the_terminal_s_table_leaves_out_a_dropped_arm(ablate):
    folder({"": both(50) | {"gone": 20}}, {"none": [""], "x": [""]})
    rows = [line.split()[0] for line in ablate("report", "out", "--figures", "none")[1].splitlines() if " [" in line]
    assert rows == ["arm", "none", "x"]


def test_the_terms_follow_an_arm_that_was_renamed_without_deciding():
    before = {"env": "Toy-v0", "algo": "ppo", "arm": "old", "point": ""}
    store({"none": sound("none"), "new": sound("x", formerly=[before])})
    decided({"none": [""], "old": [""]})
    assert analysis.decide("out")[["arm", "n"]].values.tolist() == [["new", 6]]
    assert gather("out").terms.arms == ["new"]


def test_a_frame_without_an_arm_says_that_the_correction_is_smaller():
    store({arm: sound(arm) for arm in ("none", "x", "y")})
    frame = analysis.load("out")
    with pytest.warns(analysis.InputWarning, match="lacks y, so p is corrected only for the arms that are left"):
        analysis.comparisons(frame.query("arm != 'y'"))
    assert not gather(frame.query("seed < 5")).results.notes


def test_an_environment_outside_the_terms_is_not_said_to_be_decided(ablate):
    for env in ("Toy-v0", "Gone-v0"):
        store({arm: sound(arm) for arm in ("none", "x")}, env=env)
    decided({"none": [""], "x": [""]})
    out = ablate("report", "out", "--figures", "none")[1]
    assert "Outside the terms of deciding: Gone-v0, PPO." in out
    assert "but by t tests for Gone-v0, PPO." in out
    assert "for Toy-v0, which is 10%" in out


def test_a_frame_of_one_condition_asks_for_no_seeds_under_the_others():
    listed = dict.fromkeys(["none", "x"], ("reward_scale=1", "reward_scale=9"))
    folder(dict.fromkeys(listed["x"], both(50)), listed)
    decided(listed)
    whole, part = analysis.decide("out"), analysis.decide(analysis.load("out").query("point == 'reward_scale=1'"))
    assert part.equals(whole[:1])
