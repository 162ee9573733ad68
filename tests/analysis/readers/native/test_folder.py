"""Damaged and running runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import analysis
from analysis.readers.native import read_native
from analysis.readers.packed import read_packed
from tests.analysis.folders import sound, store

RUN, OTHER = Path("out/toy/ppo/1/seed-2"), Path("out/toy/ppo/0/seed-2")
pytestmark = pytest.mark.filterwarnings("ignore::analysis.InputWarning")


def cut(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def swap(path):
    shutil.copy(OTHER / path.name, path)


def sealed_study():
    arms = {arm: sound(arm, evaluations=[(1000, 1), (1000, last)]) for arm, last in [("none", 2), ("x", 3)]}
    store(arms, sealed=True)
    return analysis.run_scores("out")


@pytest.mark.slow
@pytest.mark.parametrize("harm", [cut, swap, Path.unlink])
@pytest.mark.parametrize("name", ["episodes.csv", "evaluations.csv", "updates.csv"])
def test_a_run_with_a_damaged_log_is_named_and_neither_scored_nor_packed(name, harm):
    sound_scores = sealed_study().query("arm != 'x' or seed != 2").reset_index(drop=True)
    harm(RUN / name)
    assert analysis.pack("out", out="packed").equals(sound_scores)
    for source in ("out", "packed"):
        assert analysis.run_scores(source).equals(sound_scores)
        [finding] = analysis.audit(source).to_dict("records")
        assert (finding["kind"], finding["arms"]) == ("damaged", "x")
        assert f"Left out, damaged: seed 2: {RUN / name} " in finding["detail"]
    assert analysis.load("out").query("arm == 'x' and seed == 2").empty


@pytest.mark.slow
@pytest.mark.parametrize("harm", [cut, swap, Path.unlink])
def test_a_damaged_agent_is_named_and_the_scores_stand(harm):
    scores = sealed_study()
    harm(RUN / "agent.safetensors")
    assert analysis.pack("out", out="packed").equals(scores)
    for source in ("out", "packed"):
        [finding] = analysis.audit(source).to_dict("records")
        assert f"its agent is damaged: seed 2: {RUN / 'agent.safetensors'} " in finding["detail"]


def test_results_copied_without_any_agent_are_sound():
    sealed_study()
    for path in Path("out").rglob("agent.safetensors"):
        path.unlink()
    assert analysis.audit("out").empty


@pytest.mark.slow
def test_pack_says_which_file_kept_a_run_out_and_keeps_an_earlier_copy_of_it(ablate):
    sealed_study()
    analysis.pack("out", out="earlier")
    cut(RUN / "episodes.csv")
    status, said, _ = ablate("pack", "out", "--out", "packed")
    assert (status, f"Damaged, and not packed: {RUN / 'episodes.csv'}" in said) == (0, True)
    status, _, error = ablate("pack", "out", "--out", "earlier")
    assert (status, "would be lost, such as Toy-v0, PPO, arm x, seed 2" in error) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("harm", [cut, Path.unlink])
def test_a_run_whose_manifest_is_lost_is_damaged_rather_than_not_started(harm):
    sealed_study()
    harm(RUN / "run.json")
    Path("out/Toy-v0/ppo").mkdir(parents=True)
    RUN.parent.rename("out/Toy-v0/ppo/x")  # where a launch puts it
    [finding] = analysis.audit("out").to_dict("records")
    assert (finding["kind"], "seed 2: out/Toy-v0/ppo/x/seed-2/run.json" in finding["detail"]) == ("damaged", True)


def test_a_running_run_has_a_curve_as_far_as_its_last_whole_row_and_no_score():
    running = {"episodes": [(20, 1), (100, 5)], "status": "running", "steps": 100}
    store({"none": [[(1000, 9)], running, running | {"episodes": []}]})
    with Path("out/toy/ppo/0/seed-1/episodes.csv").open("a") as file:
        file.write("900,7")
    Path("out/toy/ppo/0/seed-1/updates.csv").write_text("")
    assert analysis.pack("out", out="packed")["seed"].tolist() == [0]
    for results in (read_native(Path("out")), read_packed(Path("packed"))):
        [run] = results.running
        assert [each.seed for each in results.unfinished] == [1, 2]
        np.testing.assert_array_equal(run.digest(run.budget).returns, [1, 1, 1, 1, 5, *[np.nan] * 45])
        assert np.isnan(run.digest(run.budget).final)
