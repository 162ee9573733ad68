"""Users' own normalizers, through a whole launch."""

import sys
from pathlib import Path

import pandas as pd
import pytest

import ablation
from ablation.launch.launch import prepare, train_missing
from ablation.launch.progress import Silent
from tests.studies import PLUGINS, write_study

SCALING = """
from ablation import Normalizer
{factor}

class Scale(Normalizer):
    site = "reward"

    def apply(self, state, x, context):
        return x / FACTOR
"""


def scales(column="reward.Scale.scale"):
    return {value for path in Path("out").rglob("updates.csv") for value in pd.read_csv(path)[column]}


def test_an_edit_during_a_launch_does_not_reach_the_workers():
    Path("mine.py").write_text(SCALING.format(factor="FACTOR = 2"))
    launch = prepare(write_study(arms={"a": {"reward": "mine.py:Scale"}}), out="out", jobs=2)
    Path("mine.py").write_text(SCALING.format(factor="FACTOR = 8"))
    train_missing(launch, Silent())
    assert scales() == {2}


@pytest.mark.parametrize("reference", ["my_scale.py:Scale", "my_scale:Scale"])
def test_code_beside_the_study_can_be_imported(reference, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("project").mkdir()
    Path("project/my_constants.py").write_text("FACTOR = 4")
    Path("project/my_scale.py").write_text(SCALING.format(factor="from my_constants import FACTOR"))
    ablation.run(write_study("project/study.toml", arms={"a": {"reward": reference}}), out="out", jobs=2, report=False)
    assert scales() == {4}


def test_an_option_may_be_a_tuple():
    arms = {"a": {"reward": {"use": f"{PLUGINS}:Unbounded", "bounds": [0, 0.5]}}}
    ablation.run(write_study(arms=arms), out="out", jobs=1, report=False)
    assert scales("reward.Unbounded.scale") == {2}


@pytest.mark.parametrize(("options", "scale"), [({}, 4), ({"bands": [[0, 0.5]]}, 2)])
def test_tuples_may_be_nested_or_optional(options, scale):
    arms = {"a": {"reward": {"use": f"{PLUGINS}:Bands", **options}}}
    ablation.run(write_study(arms=arms), out="out", jobs=1, report=False)
    assert scales("reward.Bands.scale") == {scale}


@pytest.mark.parametrize("cohort", [1, 4])
def test_changing_the_input_in_place_fails_in_any_cohort(cohort):
    study = write_study(arms={"none": {}, "a": {"observation": f"{PLUGINS}:InPlace"}})
    runs = ablation.run(study, jobs=1, cohort=cohort, report=False)
    assert runs["status"].tolist() == ["done", "done", "failed", "failed"]
    assert "changed an argument in place" in runs["reason"][3]
