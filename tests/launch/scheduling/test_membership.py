"""Several launches on one folder: shards, claims, and launches of different studies."""

import json
import shutil
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

import ablation
import analysis
from ablation.launch.launch import prepare, train_missing
from ablation.launch.scheduling import membership
from ablation.launch.workers.progress import Silent
from ablation.store import leases, lock
from tests.launch.faulty import after_update, interrupt, run
from tests.studies import files, learned, write_study

pytestmark = pytest.mark.slow

ARMS = {"none": {}, "rbs": {"td": "rbs"}}
ROOT = Path("out")


class OnNote(Silent):
    def __init__(self, start, action):
        self.start, self.action = start, action

    def note(self, message):
        if message.startswith(self.start):
            self.action()


def test_shards_train_every_run_once_and_the_last_reports(monkeypatch):
    write_study(seeds=4, arms=ARMS)
    run("whole")
    reports = []
    monkeypatch.setattr(analysis, "report", reports.append)
    done = []
    for shard in ("2/3", "3/3", "1/3"):
        assert not reports
        done.append(run(shard=shard, report=True)["status"].eq("done").sum())
        assert Path("out/study.json").read_bytes() == Path("whole/study.json").read_bytes()
    assert done == [3, 5, 8]
    assert reports == [ROOT]
    assert learned("out") == learned("whole")


def test_shards_may_count_from_zero_or_be_empty(ablate):
    study = write_study(seeds=3)
    assert prepare(study, shard="0/3").selected == prepare(study, shard="3/3").selected
    status, out, _ = ablate("run", study, "--shard", "5/8")
    assert (status, "Nothing to train" in out) == (0, True)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("--shard", text) for text in ("4/3", "1/0", "0/0", "2", "a/b", "-1/3", "")),
        *(("--checkpoint-every", text) for text in ("-1", "nan")),
        ("--scheduler", ""),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(option, value, ablate):
    status, _, error = ablate("run", write_study(), f"{option}={value}")
    assert (status, error.count("\n")) == (2, 1)
    assert error.startswith(f"error: {option}")
    assert not Path("results").exists()


def test_a_launch_trains_what_is_unclaimed_and_takes_over_what_another_lets_go():
    launch = prepare(write_study(seeds=3), out=ROOT, jobs=1, device="cpu")
    run("whole")
    meanwhile = []
    with ExitStack() as other:
        member = other.enter_context(membership.join(launch.grid, ROOT, pytest.fail))
        other.enter_context(leases.claim(ROOT, member.study, ["CartPole-v1/a2c/none/seed-1"]))

        def let_go():
            meanwhile.extend(ablation.status(ROOT)["status"])
            other.close()

        train_missing(launch, OnNote("Waiting for another launch", let_go), in_process=True)
    assert meanwhile == ["done", "missing", "done"]
    assert files("out").keys() == files("whole").keys()
    assert learned("out") == learned("whole")


def test_a_launch_of_another_study_waits_and_is_then_checked_again():
    first = prepare(write_study(), out=ROOT, jobs=1, device="cpu")
    second = prepare("study.toml", out=ROOT, jobs=1, device="cpu", seeds=[7], overrides={"train.lr": 0.1})
    with ExitStack() as other:
        other.enter_context(membership.join(first.grid, ROOT, pytest.fail))

        def finish_the_first():
            assert not Path("out/study.json").exists()
            run()
            other.close()

        with pytest.raises(ablation.InputError, match=r"train.lr: 0.0007 there, 0.1 now"):
            train_missing(second, OnNote("Waiting for another launch", finish_the_first), in_process=True)
    assert json.loads(Path("out/study.json").read_text())["groups"][0]["seeds"] == [0, 1]


def test_launches_with_other_seeds_do_not_wait_and_the_folder_asks_for_all_of_them():
    first = prepare(write_study(), out=ROOT, jobs=1, device="cpu")
    second = prepare("study.toml", out=ROOT, jobs=1, device="cpu", seeds=[1, 7])
    with membership.join(first.grid, ROOT, pytest.fail) as member:
        member.publish([(*each.group, each.seed) for each in first.grid.runs])
        train_missing(second, OnNote("Waiting", pytest.fail), in_process=True)
        states = ablation.status(ROOT)
    assert dict(zip(states["seed"], states["status"], strict=True)) == {0: "missing", 1: "done", 7: "done"}
    assert run(seeds=[7])["seed"].tolist() == [7, 1]  # alone, a launch asks for its own seeds only


def test_a_key_has_one_holder_at_a_time():
    ROOT.mkdir()
    everyone, won = threading.Barrier(6), []

    def contend(index):
        everyone.wait()
        with leases.claim(ROOT, "study", [str(key) for key in range(index, index + 10)]) as keys:
            won.extend(keys)
            everyone.wait()

    threads = [threading.Thread(target=contend, args=(index,)) for index in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(map(int, won)) == list(range(15))
    assert leases.claimed(ROOT) == set()
    assert not lock.is_held(ROOT / ".lock")


def test_status_and_the_summary_work_during_training(monkeypatch):
    write_study(arms=ARMS)
    run(only={"arm": "none"})
    interrupt(1, only={"seed": 1})
    seen = []
    after_update(monkeypatch, 5, lambda: seen.extend([ablation.status(ROOT), analysis.summary(ROOT)]))
    run(only={"seed": 0}, checkpoint_every=0)
    assert seen[0]["status"].tolist() == ["done", "done", "running", "interrupted"]
    assert set(seen[1].query("n > 0")["arm"]) == {"none"}


def test_a_folder_that_is_removed_ends_the_launch(monkeypatch):
    write_study()
    after_update(monkeypatch, 2, lambda: shutil.rmtree(ROOT))
    with pytest.raises(OSError, match="was moved or emptied during the launch"):
        run()
