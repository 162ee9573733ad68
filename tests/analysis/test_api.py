"""The analysis as Python calls."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import analysis
from tests.analysis.folders import DESIGN, sound, store

TABLES = ["run_scores", "summary", "comparisons", "aggregates", "sensitivity", "factorial", "audit", "decide", "load"]


def finals(**arms):
    rows = [("Pong", arm, seed, score) for arm, scores in arms.items() for seed, score in enumerate(scores)]
    return pd.DataFrame(rows, columns=["env", "arm", "seed", "return"])


def test_dir_shows_the_public_names_and_each_is_a_call():
    assert dir(analysis) == sorted(analysis.__all__)
    assert {*TABLES, "curves", "updates", "plot", "report", "pack", "compare"} < set(dir(analysis))
    assert all(callable(getattr(analysis, name)) for name in dir(analysis))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::analysis.InputWarning")
def test_every_call_takes_the_frame_that_load_returns():
    for env in ("A-v0", "B-v0"):
        for lr in (1, 2):
            arms = {arm: sound(f"{arm}{env}{lr}", 3, 100 * lr) for arm in DESIGN["factors"]}
            store(arms, env=env, point=f"lr={lr}", **DESIGN)
    frame = analysis.load("out")
    for name in [*TABLES, "curves"]:
        assert isinstance(getattr(analysis, name)(frame), pd.DataFrame), name
    for call, column in [(analysis.summary, "mean"), (analysis.comparisons, "difference")]:
        ours, theirs = (call(each).set_index(["env", "arm", "point", "metric"])[column] for each in (frame, "out"))
        assert ours.to_dict() == pytest.approx(theirs.to_dict())
    assert len(analysis.updates("out")) == 2 * 2 * 4 * 3 * 4
    with pytest.raises(analysis.InputError, match="no updates; give the results folder"):
        analysis.updates(frame)
    assert len(analysis.compare(frame, "a", "none")) == 2 * 3 * 2
    assert len(analysis.pack(frame, out="packed")) == 2 * 2 * 4 * 3
    assert analysis.report(frame, out="report", figures="none").equals(analysis.summary(frame))
    assert len(analysis.plot(frame, env="A-v0", arms=["none", "a"], decimal="point").axes) == 1


@pytest.mark.slow
def test_showing_fewer_arms_loosens_no_correction():
    table = finals(none=[0, 1, 2], x=[3, 4, 6], y=[0, 2, 3], z=[1, 1, 2])
    assert set(analysis.report(table, out="report", figures="none", only={"arm": "x"})["arm"]) == {"none", "x"}
    expected = stats.ttest_ind([3, 4, 6], [0, 1, 2], equal_var=False).pvalue
    assert pd.read_csv("report/comparisons.csv")["p_adjusted"][0] == pytest.approx(3 * expected)


@pytest.mark.slow
def test_a_plot_decides_only_if_it_is_asked_to():
    table = finals(none=np.arange(16), x=np.arange(16) + 100)
    assert analysis.plot(table, "decisions", margin=5).axes
    with pytest.raises(analysis.InputError, match="cannot plot decisions"):
        analysis.plot(table, "decisions", metric="final")


def test_a_table_of_scores_is_decided_and_told_how_many_seeds_to_add():
    table = finals(none=[400] * 100, same=[400] * 100, bad=[0] * 20, young=[400] * 40)
    table.to_csv("scores.csv", index=False)
    for source in (table, "scores.csv"):
        rows = analysis.decide(source, score_range=(0, 500)).set_index("arm")
        assert rows[["verdict", "n", "margin"]].to_numpy().tolist() == [
            ["worse", 16, 40],
            ["equivalent", 96, 40],
            ["undecided", 32, 40],
        ]
        assert rows.loc["young", ["seeds_needed", "more_seeds", "more_baseline_seeds"]].tolist() == [64, 24, 0]


def test_any_call_decides_if_it_is_given_a_term():
    table = finals(none=np.arange(16), x=np.arange(16) + 100)
    assert set(analysis.comparisons(table)["test"]) == {"welch"}
    assert analysis.comparisons(table, margin=5)["test"][0] == "sequential"
    assert analysis.compare(table, "x", "none", margin="5")["margin"][0] == 5
    with pytest.warns(analysis.InputWarning, match="no random score"):
        assert analysis.decide(table, baseline="x", margin=5)["verdict"].tolist() == ["worse"]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"margin": 0}, "must be a share"),
        ({"margin": 5, "max_seeds": 0}, "whole number from 2"),
        ({"margin": 5, "metric": "fnal"}, "did you mean 'final'"),
        ({"margin": 5, "metric": "evaluation"}, "no run has a score for evaluation"),
        ({"decide": True}, "give --margin in the score's units"),
    ],
)
def test_bad_terms_are_refused_before_anything_is_written(terms, message, tmp_path):
    with pytest.raises(analysis.InputError, match=message):
        analysis.report(finals(none=[1, 2], x=[3, 4]), out="report", **terms)
    assert not list(tmp_path.iterdir())


def test_a_packed_copy_takes_no_terms_but_its_studys():
    with pytest.raises(TypeError, match="unknown option 'margin'"):
        analysis.pack(finals(none=[1, 2], x=[3, 4]), out="packed", margin=5)
