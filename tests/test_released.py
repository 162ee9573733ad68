"""What version 0.3 offered still works, and what it stored still opens, resumes and reports.

data/version-0.3 was written by that version. Its interface.json lists the names, arguments, flags and keys.
"""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main

import ablation
import analysis
from ablation import cli
from ablation.launch import launch
from ablation.launch.workers.provenance import processor, provenance
from ablation.study.schema import load_study
from tests.launch.faulty import manifests, run
from tests.studies import ROOT, files, learned, write_study

RELEASED = ROOT / "tests" / "data" / "version-0.3"
OFFERED = json.loads((RELEASED / "interface.json").read_text())
PACKAGES = {"ablation": ablation, "analysis": analysis}
TENSORS = {"env": "CartPole-v1"}
GYMNASIUM = {"env": "gymnasium:CartPole-v1", "arm": "none"}

pytestmark = pytest.mark.filterwarnings("ignore::analysis.InputWarning")


@pytest.fixture
def stored():
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


def call(name):
    package, _, function = name.partition(".")
    return getattr(PACKAGES[package], function)


def typed(values):
    """Settings as a study file has them, where `false` is off."""
    return {key: False if value is None else value for key, value in values.items()}


@pytest.mark.parametrize("package", PACKAGES)
def test_every_name_is_exported(package):
    for name in OFFERED["names"][package]:
        assert name in PACKAGES[package].__all__
        assert getattr(PACKAGES[package], name)
    assert issubclass(PACKAGES[package].InputError, ValueError)


@pytest.mark.parametrize("name", OFFERED["calls"])
def test_every_call_takes_its_arguments_and_needs_no_more(name):
    offered, signature = OFFERED["calls"][name], inspect.signature(call(name))
    assert list(signature.parameters)[: len(offered["positional"])] == offered["positional"]
    bound = signature.bind(**dict.fromkeys(offered["required"]))
    bound.apply_defaults()
    assert {key: bound.arguments[key] for key in offered["defaults"]} == offered["defaults"]


def test_every_command_takes_its_flags():
    commands = typer.main.get_command(cli.app).commands
    for name, flags in OFFERED["commands"].items():
        assert set(flags) <= {flag for each in commands[name].params for flag in (*each.opts, *each.secondary_opts)}


def test_plug_ins_find_every_member():
    members = OFFERED["members"]
    assert all(hasattr(ablation.Normalizer, name) for name in members["Normalizer"])
    for kind in ("Spec", "Context"):
        values = {name: object() for name in members[kind]}
        made = getattr(ablation, kind)(**values)
        assert {name: getattr(made, name) for name in values} == values


@pytest.mark.parametrize("study", OFFERED["studies"])
def test_every_bundled_study_is_there(study):
    assert load_study(study).arms


def test_every_key_is_taken_and_has_its_default():
    defaults = OFFERED["defaults"]
    tables = {name: typed(values) for name, values in defaults.items()}
    report = {"labels": {"none": "Plain"}, "order": ["none"]}
    rest = {"algos": ["ppo"], "steps": {"CartPole-v1": 512}, "seeds": [3], "baseline": "none", "report": report}
    for given in (tables, {"evaluation": {}}):
        grid = launch.prepare(write_study(**rest | given), device="cpu").grid
        found = grid.runs[0].settings.model_dump() | {"atari": grid.study.atari.model_dump()}
        assert {name: {key: found[name][key] for key in values} for name, values in defaults.items()} == defaults


@pytest.mark.parametrize(
    ("design", "arms"),
    [
        ("add-one", ["none", "a", "b"]),
        ("leave-one-out", ["all", "no-a", "no-b"]),
        ("factorial", ["none", "a", "b", "a+b"]),
    ],
)
def test_every_design_names_its_arms(design, arms):
    factors = {"a": {"reward": "sign"}, "b": {"td": "rbs"}}
    for keys in ({"factors": factors, "design": design}, {"factors": factors | {"design": design}}):
        assert list(load_study(write_study(**keys)).arms) == arms


def test_every_normalizer_takes_its_options_and_has_their_defaults():
    offered = {
        (site, name): options for site, names in OFFERED["normalizers"].items() for name, options in names.items()
    }
    for is_stated in (False, True):
        arms = {
            f"{site} {name}": {site: {"use": name, **(typed(options) if is_stated else {})}}
            for (site, name), options in offered.items()
        }
        runs = launch.prepare(write_study(arms=arms, seeds=1), device="cpu").grid.runs
        for ((site, _), options), each in zip(offered.items(), runs, strict=True):
            assert options.items() <= each.settings.normalizers[site][0].options.items()


@pytest.mark.slow
def test_every_call_returns_its_columns(stored):
    arguments = {
        "analysis.compare": ("finished", "rbs", "none"),
        "ablation.plan": ("study.toml",),
        "ablation.check": ("mine.py:RmsReward",),
        "ablation.evaluate": ("finished/CartPole-v1/ppo/moments/seed-0",),
    }
    for name, columns in OFFERED["columns"].items():
        frame = call(name)(*arguments.get(name, ["finished"]))
        assert [column for column in frame.columns if column in columns] == columns, name


@pytest.mark.slow
def test_every_reading_option_works():
    Path("logs").mkdir()
    for arm, scores in {"none": ("1,5", "2,5"), "mine": ("3,0", "5,0")}.items():
        rows = [f"{seed};10;0;{score}\n" for seed, score in enumerate(scores) for _ in range(2)]
        for env in ("A", "B"):
            Path(f"logs/{env}-{arm}.csv").write_text("".join(["seed;step;return;mine\n", *rows]))
    Path("reference.csv").write_text("env,random,human\nA,0,4\nB,0,4\n")
    reading = {"pattern": "{env}-{arm}.csv", "columns": {"return": "mine"}, "decimal": "comma", "pool_repeats": True}
    scales = {"reference": "reference.csv", "score_range": (0, 4)}
    assert {*reading, *scales} == set(OFFERED["analysis_options"])
    for key, value in scales.items():
        pooled = analysis.aggregates("logs", **reading, **{key: value}).query("statistic == 'iqm'")
        assert dict(zip(pooled["arm"], pooled["value"], strict=True)) == {"none": 0.5, "mine": 1.0}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["finished", "packed"])
def test_results_and_their_packed_copy_give_the_same_files_and_numbers(stored, source):
    analysis.report(source, out="today", figures="none")
    assert set(OFFERED["report_files"]) <= files("today").keys()
    for path in Path("report").glob("*.csv"):
        then = pd.read_csv(path)
        pd.testing.assert_frame_equal(pd.read_csv(Path("today", path.name))[then.columns], then, rtol=1e-8)


def assert_as_then(out):
    """The same bytes on the processor and libraries of then. Elsewhere, the first rows as far as rounding allows."""
    now, then = learned(out), learned("finished")
    first = manifests("finished")[0]
    libraries = [each["versions"] | {"rl-ablation": ""} for each in (first, provenance(Path.cwd()))]
    for name in [name for name in now if name.endswith("updates.csv")]:
        ours, theirs = (pd.read_csv(Path(folder, name)) for folder in (out, "finished"))
        assert (list(ours), len(ours)) == (list(theirs), len(theirs))
        np.testing.assert_allclose(ours[:5], theirs[:5], rtol=1e-2, atol=1e-4, err_msg=name)
    if first["processor"] == processor("cpu") and libraries[0] == libraries[1]:
        assert now.items() <= then.items()


@pytest.mark.slow
def test_checkpoints_of_every_stateful_normalizer_resume(stored):
    assert set(ablation.status("interrupted")["status"]) == {"interrupted", "missing"}
    for only in (TENSORS, GYMNASIUM):
        run("interrupted", only=only | {"seed": 0})
    assert [(each["status"], each["resumed"]["from_steps"]) for each in manifests("interrupted")] == [
        ("done", [128])
    ] * 6
    assert_as_then("interrupted")
    # Every run.json is in today's terms by now.
    assert ablation.plan("study.toml", out="interrupted", only=TENSORS | {"seed": 0})["missing"].eq(0).all()
    with pytest.raises(ablation.InputError, match=r"an earlier version of ablate began them.*another --out"):
        run("interrupted", steps=520)


@pytest.mark.slow
def test_with_the_kernel_off_a_new_folder_has_the_old_bytes(stored, monkeypatch):
    monkeypatch.setenv("ABLATE_KERNEL", "0")
    run("fresh", only=TENSORS | {"arm": ["none", "moments", "mine"]})
    assert len(learned("fresh")) == 4 * 3 * 2
    assert_as_then("fresh")


def starts(out):
    uses = [
        (each["arm"], use)
        for each in manifests(out)
        for uses in each["settings"]["normalizers"].values()
        for use in uses
    ]
    return {(arm, use["options"].get("start")) for arm, use in uses if use["use"] in ("popart", "rbs")}


@pytest.mark.slow
def test_more_seeds_have_the_old_starts_and_say_so(stored, ablate):
    shutil.copytree("finished", "out")
    for arm in ("popart", "rbs"):
        shutil.rmtree(f"out/CartPole-v1/ppo/{arm}/seed-1")
    status, *printed = ablate("run", "study.toml", "--out", "out", "--only", "arm=none", "--no-report")
    assert status == 0
    assert 'old start of popart (start = "unit"), and the arm popart keeps it' in " ".join("".join(printed).split())

    run(only=TENSORS)
    assert starts("out") == {("popart", None), ("popart", "unit"), ("rbs", None), ("rbs", "floor")}
    assert_as_then("out")
    # A stated start and an unstated one are the same setting. The versions do differ, and that is all.
    mixed = analysis.audit("out").query("kind == 'mixed-versions'")["detail"]
    assert mixed.str.startswith("Trained with different versions").all()


@pytest.mark.slow
def test_the_new_start_needs_an_arm_or_a_folder_of_its_own(stored):
    new = {"use": "rbs", "start": "errors"}
    with pytest.raises(ablation.InputError, match=r'td: .*floor\\?"\)"? there, .*errors'):
        run("finished", overrides={"arms.rbs.td": new})
    arms = {"arms.new": {"td": new}, "arms.inherits": {"td": {"use": "rbs", "floor": 1}}}
    run("finished", overrides=arms, only=TENSORS | {"arm": ["new", "inherits"]})
    assert starts("finished") >= {("new", "errors"), ("inherits", "floor")}
    assert (
        ablation.plan("study.toml", out="finished", overrides={"arms.new.td": "rbs"}, only=TENSORS)["missing"]
        .eq(0)
        .all()
    )
    run("fresh", only=TENSORS | {"arm": ["popart", "rbs"], "seed": 0})
    assert starts("fresh") == {("popart", "first-batch"), ("rbs", "errors")}


@pytest.mark.slow
def test_a_plug_ins_file_may_gain_a_comment_once_a_launch_has_seen_it(stored):
    only, code = TENSORS | {"arm": "mine"}, Path("mine.py").read_text()
    run("finished", only=only)
    Path("mine.py").write_text(f"# A comment.\n{code}")
    run("finished", only=only, seeds=3)
    hashes = [each["settings"]["sources"] for each in manifests("finished") if each["arm"] == "mine"]
    assert hashes == [hashes[0]] * 3
    Path("mine.py").write_text(code.replace("1e-2", "1e-3"))
    with pytest.raises(ablation.InputError, match=r"source of mine\.py:RmsReward"):
        run("finished", only=only)


@pytest.mark.parametrize("out", ["finished", "interrupted"])
def test_a_longer_budget_is_refused_with_the_reason(stored, out):
    with pytest.raises(ablation.InputError, match=r"an earlier version of ablate began them.*another --out"):
        ablation.plan("study.toml", out=out, steps=520)
