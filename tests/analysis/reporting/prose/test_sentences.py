"""The answer and the methods."""

import re
from pathlib import Path

import pytest

import analysis
from ablate_format.decide import TERMS, Decide, terms_of
from analysis.experiment import gather
from analysis.reporting.prose import answers, methods
from analysis.reporting.view import view_of
from analysis.text.escaping import plain
from tests.analysis.folders import BUDGET, flat, sound, store
from tests.analysis.reporting.made import in_rounds
from tests.studies import files


def test_the_page_leads_with_the_answer_and_the_methods_come_from_the_manifests():
    ours = {"train": {"lr": 0.1, "epochs": 3}, "evaluation": {"episodes": 7, "deterministic": False}}
    arms = {
        arm: sound(arm, final=final, settings=ours, evaluations=[(1000, 1)])
        for arm, final in [("none", 100), ("up", 150), ("same", 100)]
    }
    store(arms, report={"labels": {"up": "Scaled"}})
    analysis.report("out", figures="none")
    page = Path("out/report/index.html").read_text("utf-8")
    assert re.search(
        r"The answer.*Scaled \(\+\d+\.\d\) is better than the baseline\. <code>same</code> is undecided\..*Audit",
        page,
        re.DOTALL,
    )
    tables = {name: content.decode() for name, content in files("out/report/tables").items()}
    assert tables["hyperparameters.csv"].splitlines()[:4] == ["setting,PPO: Toy-v0", "steps,1000", "lr,0.1", "epochs,3"]
    assert "| Scaled | reward: up (limit = 1) |" in tables["arms.md"]
    for fact in [
        "2 arms",
        "n = 6 seeds",
        "1,000 steps",
        "torch 2.0",
        "7 episodes",
        "sampled actions",
        "paired by seed",
    ]:
        assert fact in tables["methods.md"]


@pytest.mark.slow
def test_deciding_gives_each_verdict_the_margin_in_the_tasks_units_and_what_an_open_arm_needs():
    in_rounds()
    view = view_of(gather("out", decide=True))
    assert [*map(plain, answers.each_family(view))] == [
        "Toy-v0, PPO: `up` (+100) is better than the baseline. "
        "`same` is equivalent to the baseline: within ±20.0 in final return. "
        "`late` is still open: the next look, at 32 seeds, needs 12 more seeds of it."
    ]
    assert "The margin is ±20.0, which is 10% of the way from random play to the best arm." in answers.basis(view)
    capped = view_of(gather("out", max_seeds=16))
    assert "`same` and `late` are undecided at the cap of 16 seeds." in plain(answers.each_family(capped)[0])


@pytest.mark.slow
def test_changed_terms_are_named_in_the_answer_the_caption_and_the_methods():
    in_rounds()
    points = dict.fromkeys(("none", "same", "up", "late"), ("",))
    terms = terms_of(Decide(), {}, baseline="none", points=points, steps={"Toy-v0": BUDGET}, algos=["ppo"], seeds=[0])
    Path("out", TERMS).write_text(terms.model_dump_json())
    analysis.report("out", figures="none", margin=30)
    page, written = Path("out/report/index.html").read_text("utf-8"), files("out/report/tables")
    assert "the margin went from 10% to 30" in page.partition('id="audit"')[0]
    assert b"the margin went from 10% to 30" in written["methods.md"]
    assert b"The terms were changed" in written["main.md"]


def test_the_methods_say_what_tuning_each_arm_got():
    store({"none": flat(1, 2), "x": flat(1, 2), "y": flat(3, 4)}, point="lr=1")
    store({"none": flat(1, 2), "x": flat(1, 2)}, point="lr=2")
    text = plain(methods.paragraph(view_of(gather("out"))))
    assert "`none` and `x` were run at 2 points: `lr=1` and `lr=2`. `y` was run at 1 point: `lr=1`." in text
