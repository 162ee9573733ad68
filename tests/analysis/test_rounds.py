"""The rounds that a results folder asks for."""

from pathlib import Path

import pytest

import analysis
from ablate_format.decide import TERMS
from analysis import rounds
from tests.analysis.folders import flat, store
from tests.analysis.stats.made import ENV, terms


def seeds(standing):
    found = {}
    for run in standing.needed:
        assert run[:2] == (ENV, "ppo")
        found.setdefault((run.arm, run.point), []).append(run.seed)
    return found


def test_a_new_study_needs_its_first_look_and_nothing_is_written():
    wanted = [*range(14), 20, 30]
    found = seeds(rounds.standing(Path("out"), terms(["none", "x"], seeds=[30, 20])))
    assert {key: sorted(own) for key, own in found.items()} == {("x", ""): wanted, ("none", ""): wanted}
    assert not Path("out").exists()


def test_only_an_arm_with_a_choice_runs_pilots_and_then_goes_on_at_its_point():
    planned = terms({"none": [""], "gc": ["max_norm=1", "max_norm=2"]}, seeds=range(2))
    fresh = list(range(2, 18))
    assert seeds(rounds.standing(Path("out"), planned)) == {
        ("gc", "max_norm=1"): [0, 1],
        ("gc", "max_norm=2"): [0, 1],
        ("none", ""): fresh,
    }
    store({"gc": flat(1, 2)}, point="max_norm=1")
    store({"gc": flat(0, 9)}, point="max_norm=2")
    standing = rounds.standing(Path("out"), planned)
    assert seeds(standing) == {("gc", "max_norm=2"): fresh, ("none", ""): fresh}
    assert standing.terms.frozen[0].points == {"none": "", "gc": "max_norm=2"}


@pytest.mark.slow
def test_a_decided_arm_stops_the_baseline_goes_on_and_the_report_agrees():
    failed = {"episodes": [], "status": "failed"}
    store({"none": flat(*[102] * 16), "bad": flat(*[2] * 16), "same": [*flat(*[102] * 17), failed, []]})
    standing = rounds.standing(Path("out"), terms(["none", "bad", "same"]), cache := {})
    assert seeds(standing) == {("same", ""): [17, *range(19, 32)], ("none", ""): list(range(16, 32))}
    assert "seed 17 of same: failed; seed 18 of same: done, but has no score for final" in standing.notes[0]
    assert rounds.standing(Path("out"), standing.terms, cache).terms == standing.terms

    Path("out", TERMS).write_text(standing.terms.model_dump_json())
    analysis.pack("out", out="packed")
    for source in ("out", "packed"):
        rows = analysis.comparisons(source).query("test == 'sequential'")
        assert rows[["n", "difference", "low", "high"]].to_numpy().tolist() == [
            pytest.approx(each.looks[-1][:4]) for each in standing.decisions
        ]
        assert rows["verdict"].tolist() == ["worse", "undecided"]


def test_a_longer_budget_needs_every_run_again_but_one_that_diverged():
    store({"none": flat(1, 2), "x": [{"episodes": [], "status": "diverged", "steps": 5}, *flat(1)]})
    found = seeds(rounds.standing(Path("out"), terms(["none", "x"], steps=2000, max_seeds=2)))
    assert found == {("x", ""): [1], ("none", ""): [0, 1]}
