"""The template and the examples of docs/studies.md and docs/clusters.md do what they say."""

import re
import shlex
from importlib import resources
from pathlib import Path

import pytest

import ablation
from ablation.study.schema import load_study
from tests.studies import ROOT, write_study


def block(page, heading, language):
    text = (ROOT / "docs" / page).read_text("utf-8").partition(f"# {heading}\n")[2]
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_the_template_is_a_study_with_every_comment_switched_on():
    text = (resources.files("ablation.study") / "template.toml").read_text("utf-8")
    text = re.sub(r"^envs = .*\n", "", text, flags=re.MULTILINE).replace("CartPole-v1", "moon")
    Path("study.toml").write_text(re.sub(r"^# (\[.*\]$|[\w-]+ = )", r"\1", text, flags=re.MULTILINE))
    study = load_study("study.toml")
    assert (list(study.envs), list(study.metrics), study.arms["tuned-gc"].size) == (["moon"], ["speed", "success"], 3)
    assert study.decide == load_study("study.toml", {"decide": {}}).decide  # it shows the defaults


def test_the_sweep_has_the_points_that_are_named():
    study = write_study()
    study.write_text(study.read_text() + block("studies.md", "Sweeps", "toml"))
    plan = ablation.plan(study)
    assert plan["arm"].value_counts().to_dict() == {"none": 2, "gc": 6}
    assert "lr=0.001,max_norm=0.5" in set(plan["point"])


@pytest.mark.slow
def test_the_study_in_python_trains():
    script = block("studies.md", "A study in Python", "python").replace("report=False", "report=False, jobs=1")
    exec(script, cell := {"__name__": "__main__"})
    assert cell["runs"]["status"].tolist() == ["done"] * 9


def test_srun_is_given_the_cores_that_the_job_asks_for():
    [line] = re.findall(r"^srun .*", block("clusters.md", "Dask", "sh").replace("\\\n", ""), re.MULTILINE)
    words = shlex.split(line)
    assert words[1 : words.index("dask")] == ["--cpus-per-task", "$SLURM_CPUS_PER_TASK"]
