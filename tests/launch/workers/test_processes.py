"""Launches as real processes, which get signals and meet each other."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import ablation
from ablation.store import checkpoints, lock
from benchmarks import faults
from tests.launch.faulty import interrupt, run
from tests.studies import PLUGINS, ROOT, learned, write_study

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses process groups and /proc")]


@pytest.fixture
def start():
    started = []

    def launch(*options):
        command = [sys.executable, "-m", "ablation", "run", "study.toml", "--out", "out", "--device", "cpu", *options]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield launch
    for process in started:
        if survivors(process):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def survivors(process):
    alive = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, group = path.read_text().rpartition(")")[2].split()[:3]
            if int(group) == process.pid and state != "Z":
                alive.append(path.parent.name)
    return alive


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("stop", ["ctrl-c", "sigterm", "kill"])
def test_stopping_the_parent_stops_the_workers(start, stop):
    write_study(steps=10**9)
    process = start("--jobs", "1" if stop == "sigterm" else "2")
    eventually(lambda: len(list(Path("out/.progress").glob("*.json"))) == (1 if stop == "sigterm" else 2))
    assert ablation.status("out")["status"].tolist() == ["running"] * 2
    if stop == "kill":
        process.kill()
    else:
        # A terminal signals the whole group, and a container's runtime only the parent.
        send, number = (os.killpg, signal.SIGINT) if stop == "ctrl-c" else (os.kill, signal.SIGTERM)
        send(process.pid, number)
        output = process.communicate(timeout=120)[0]
        assert process.returncode == 130
        assert "Interrupted" in output
        assert "Traceback" not in output
        for row in ablation.status("out").itertuples():
            assert checkpoints.latest_steps(Path(row.folder)) == row.steps > 0
    eventually(lambda: not survivors(process))
    assert ablation.status("out")["status"].tolist() == ["interrupted"] * 2


def test_a_killed_worker_fails_only_the_run_at_fault(ablate):
    study = write_study(seeds=1, arms={"fatal": {"advantage": f"{PLUGINS}:KillsItsProcess"}, "none": {}})
    status, out, _ = ablate("run", study, "--jobs", 1, "--cohort", 1, "--no-report")
    assert status == 1
    assert "Runs: 1 done, 1 failed" in out
    assert "arm fatal, seed 0: a worker process was killed while it trained this run (SIGKILL" in out


def test_two_launches_share_the_runs_and_write_each_once(start):
    write_study(seeds=6)
    with lock.hold(Path("out"), on_wait=pytest.fail):
        processes = [start("--jobs", "1", "--cohort", "1", "--no-report", "--checkpoint-every", "0") for _ in range(2)]
        assert all("Waiting for another launch" in process.stdout.readline() for process in processes)
        assert not Path("out/study.json").exists()
    watch = faults.Watch(Path("out"))
    eventually(lambda: watch.steps_saved() and all(process.poll() is not None for process in processes))
    assert all("Runs: 6 done" in process.stdout.read() for process in processes)
    assert not watch.repeated
    assert ablation.status("out")["resumes"].eq(0).all()
    ablation.run("study.toml", out="alone", jobs=1, device="cpu", report=False)
    assert learned("out") == learned("alone")


def test_the_short_fault_script():
    outcome = faults.trial(Path.cwd(), faults.SHORT, kills=4, seed=1)
    assert outcome.faults == []
    assert outcome.kills.keys() == {"parent", "worker"}
    assert outcome.resumes.total() > 0


def test_the_fault_script_notices_work_done_again_and_other_bytes():
    write_study(seeds=1)
    watch, outcome = faults.Watch(Path("out")), faults.Outcome()
    interrupt(4)
    assert watch.steps_saved() == 160
    shutil.rmtree("out")
    interrupt(2)
    watch.steps_saved()
    assert len(watch.repeated) == 1
    run()
    run("other", overrides={"train.lr": 0.1})
    faults.compare(Path("other"), Path("out"), outcome)
    assert len(outcome.faults) == 3


def test_training_in_this_process_neither_heeds_nor_changes_the_callers_torch_settings():
    ablation.run(write_study(), out="plain", jobs=1, report=False)
    before = torch.get_num_threads(), torch.get_rng_state().tolist()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            ablation.run("study.toml", out="double", jobs=1, report=False)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert learned("double") == learned("plain")
    assert (torch.get_num_threads(), torch.get_rng_state().tolist()) == before
    assert torch.tensor(1e-30) * 1e-10 > 0
