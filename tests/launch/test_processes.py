"""Launches as real processes, which get signals and meet each other."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import ablation
from ablation.store import lock
from tests.studies import PLUGINS, ROOT, learned, write_study

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses process groups and /proc")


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


@pytest.mark.parametrize("stop", ["ctrl-c", "kill"])
def test_stopping_the_parent_stops_the_workers(start, stop):
    write_study(steps=10**9)
    process = start("--jobs", "2")
    eventually(lambda: len(list(Path("out/.progress").glob("*.json"))) == 2)
    assert ablation.status("out")["status"].tolist() == ["running"] * 2
    if stop == "kill":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=120)[0]
        assert process.returncode == 130
        assert "Interrupted" in output
        assert "Traceback" not in output
    eventually(lambda: not survivors(process))
    assert ablation.status("out")["status"].tolist() == ["interrupted"] * 2


def test_a_killed_worker_is_a_failure_and_not_a_crash(start):
    write_study(arms={"fatal": {"advantage": f"{PLUGINS}:KillsItsProcess"}})
    process = start("--jobs", "2")
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 1
    assert "a worker process was killed" in output
    assert "Traceback" not in output


def test_a_second_launch_waits(start):
    write_study()
    with lock.hold(Path("out"), on_wait=pytest.fail):
        process = start("--jobs", "1", "--no-report")
        assert "Waiting for another launch" in process.stdout.readline()
        assert not Path("out/study.json").exists()
    assert "Runs: 2 done" in process.communicate(timeout=120)[0]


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
