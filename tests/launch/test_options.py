"""The options are listed once, and reach both the Python calls and the commands."""

import inspect
import os
import pydoc
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import ablation
from ablation.launch.options import Options, flag
from tests.studies import ROOT, write_study

OF_PLAN = dict.fromkeys(["out", "seeds", "steps", "overrides", "only"])
OF_RUN = OF_PLAN | dict.fromkeys(["jobs", "cohort", "checkpoint_every", "shard", "scheduler"])
OF_RUN |= {"device": "auto", "report": True, "tensorboard": False}


@pytest.mark.parametrize(("name", "defaults"), [("run", OF_RUN), ("plan", OF_PLAN)])
def test_help_shows_each_keyword_with_its_default(name, defaults):
    call = getattr(ablation, name)
    study, *keywords = inspect.signature(call).parameters.values()
    assert (study.name, study.kind) == ("study", study.POSITIONAL_OR_KEYWORD)
    assert {each.name: each.default for each in keywords if each.kind == each.KEYWORD_ONLY}.items() >= defaults.items()
    assert all(f"{keyword}: " in pydoc.render_doc(call) for keyword in defaults)


def test_a_keyword_that_a_call_does_not_have_is_refused():
    assert len(ablation.plan(study=write_study())) == 1
    with pytest.raises(TypeError, match="'shard'"):
        ablation.plan("study.toml", shard="1/2")
    with pytest.raises(TypeError, match="'job'"):
        ablation.run("study.toml", job=1)


def test_every_option_is_a_flag_of_run_and_is_in_the_manual(ablate):
    flags = {flag(option.name) for option in fields(Options)}
    assert set(re.findall(r"^  (--[\w-]+)", ablate("run", "--help")[1], re.MULTILINE)) == flags | {"--help"}
    assert flags <= set(re.findall(r"`(--[\w-]+)", (ROOT / "docs/reference/commands.md").read_text("utf-8")))


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, *arguments], env=environment, text=True, capture_output=True, check=False)


@pytest.mark.slow
def test_the_module_reports_beside_a_users_own_analysis_py():
    Path("analysis.py").write_text("raise SystemExit('this is mine')")
    ended = python("-m", "ablation", "run", write_study(), "--jobs", "1")
    assert ended.returncode == 0, ended.stderr
    assert Path("results/study/report/index.html").exists()


@pytest.mark.parametrize("imported", [False, True])
def test_a_script_is_told_of_its_own_analysis_py_before_training(monkeypatch, imported):
    Path("analysis.py").write_text("mine = True")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(sys.modules, "analysis", None)  # so that whatever was there comes back afterwards
    del sys.modules["analysis"]
    if imported:
        assert __import__("analysis").mine
    with pytest.raises(ablation.InputError, match=r"analysis\.py hides ablate's own `analysis` package.* Rename it"):
        ablation.run(write_study(), jobs=1)
    assert not Path("results").exists()
    assert ablation.run("study.toml", jobs=1, report=False)["status"].eq("done").all()
