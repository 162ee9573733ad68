"""A job that is stuck in one call is named and ended, and a slow one is left alone."""

import json
import signal
import sys
import threading
from pathlib import Path

import pytest

import ablation
from ablation.launch.scheduling import stalls
from ablation.launch.workers import pulse
from ablation.launch.workers.local import Seat
from tests.launch.faulty import FAULTY, only_true_stalls, run
from tests.studies import learned, write_study

SEAT = Seat("0", "cpu", 1)
STUCK = {"advantage": f"{FAULTY}:HangsInTraining"}
needs_signals = pytest.mark.skipif(sys.platform != "linux", reason="signals processes")


class Watched:
    """One job, whose pulse and clock the test sets."""

    def __init__(self, timeout):
        self.notes, self.interrupted = [], []
        self.stalls = stalls.Stalls(Path("out"), self, timeout, self.notes.append)
        self.path = self.stalls.begin(SEAT, "The job")
        self.path.parent.mkdir(parents=True)

    def interrupt(self, seat, pid):
        self.interrupted.append(pid)

    def after(self, seconds, moves, call="step (mine.py, line 4)"):
        self.path.write_text(json.dumps(pulse.Pulse(77, moves, call, call and "its stack")))
        self.stalls.look(seconds)


def test_a_stall_is_named_once_and_ended_at_the_timeout():
    job = Watched(600)
    for seconds in (0, 29, 1, 569):
        job.after(seconds, moves=3)
    assert job.notes == [
        "The job has stalled: step (mine.py, line 4) has not returned for 30 s. It is ended at 600 s (--stall-timeout)."
    ]
    assert job.interrupted == []
    job.after(1, moves=3)
    fault = job.stalls.end(SEAT)
    assert (job.interrupted, fault.stalled, fault.traceback) == ([77], True, "its stack")
    assert "step (mine.py, line 4) did not return in 600 s" in fault.reason


def test_slow_calls_do_not_add_up_and_a_job_that_has_not_begun_has_not_stalled():
    job = Watched(60)
    job.stalls.look(1000)
    for moves in range(100):
        job.after(20, moves)
        job.after(20, moves)
    assert (job.notes, job.interrupted, job.stalls.end(SEAT)) == ([], [], None)


def test_without_a_timeout_only_a_stop_ends_a_stall():
    job = Watched(0)
    job.after(0, moves=1, call=None)
    job.after(1e6, moves=1, call=None)
    assert "a call into compiled code" in job.notes[0]
    assert job.interrupted == []
    job.stalls.stopping = True
    job.after(0, moves=1)
    assert job.interrupted == [77]


def test_the_pulse_tells_one_long_call_from_many_calls_of_one_function(monkeypatch):
    """Each look finds the same line of the same function, at the same address."""
    looked, seen, path = threading.Semaphore(0), [], Path("out/.progress/job.pulse")
    path.parent.mkdir(parents=True)
    waiting, position = threading.Semaphore(0), pulse._position

    def look(thread):
        seen.append(pulse.read(path))
        if len(seen) > 12:
            return position(thread)
        waiting.acquire()
        found = position(thread)
        looked.release()
        return found

    def step(looks):
        for _ in range(looks):
            waiting.release()
            looked.acquire()

    trainer = {"__name__": "ablation.trainer", "step": step}
    exec("def work():\n    for looks in (1, 1, 1, 1, 1, 1, 6):\n        step(looks)", trainer)
    monkeypatch.setattr(pulse, "INTERVAL", 0.001)
    monkeypatch.setattr(pulse, "_position", look)
    pulse.beating(path, trainer["work"])
    assert [each.moves for each in seen[:8]] == list(range(8))
    assert seen[10].moves == seen[11].moves
    assert seen[11].call is not None


@needs_signals
@pytest.mark.slow
def test_a_stalled_arm_fails_and_its_cohort_goes_on_without_it(monkeypatch):
    only_true_stalls(monkeypatch)
    write_study(seeds=1, arms={"none": {}, "stuck": STUCK})
    runs = run(stall_timeout=0.5)
    assert runs["status"].tolist() == ["done", "failed"]
    assert runs["reason"][1].startswith("stalled: HangsInTraining.apply (faulty.py, line ")
    run("alone", only={"arm": "none"})
    assert learned("out/CartPole-v1/a2c/none") == learned("alone/CartPole-v1/a2c/none")


@needs_signals
@pytest.mark.slow
def test_a_hung_environment_fails_in_a_worker_and_the_others_go_on(monkeypatch, ablate):
    only_true_stalls(monkeypatch)
    study = write_study(seeds=1, envs=[f"{FAULTY}:hanging", "CartPole-v1"])
    status, out, _ = ablate("run", study, "--jobs", 1, "--stall-timeout", 0.5, "--no-report")
    assert status == 1
    assert "Runs: 1 done, 1 failed" in out
    assert "stalled: Hangs.step (faulty.py" in out


@needs_signals
@pytest.mark.slow
def test_a_signal_ends_a_launch_that_is_stuck(monkeypatch):
    write_study(seeds=1, arms={"stuck": STUCK})
    judge = stalls.Stalls._judge

    def signal_when_stuck(self, seat, job, latest):
        if "Hangs" in (latest.call or ""):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
            judge(self, seat, job, latest)

    monkeypatch.setattr(stalls.Stalls, "_judge", signal_when_stuck)
    monkeypatch.setattr(stalls, "GRACE", 0.5)
    handler = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(stall_timeout=0)
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert ablation.status("out")["status"].tolist() == ["interrupted"]
