"""Worker processes, with jobs that report on themselves through a fault's reason."""

import os
import signal
import sys
import threading
from contextlib import closing

import psutil
import pytest

from ablation.launch.workers import local, signals
from ablation.launch.workers.faults import Fault

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="signals processes")]
CPU, GPU = local.Seat("0", "cpu", 1), local.Seat("1", "cuda:0", 1)


@pytest.fixture
def ask():
    with closing(local.Processes([CPU, GPU])) as workers:

        def answer(seat, question):
            workers.submit(seat, lambda: Fault(str(question())))
            [(_, fault)] = workers.collect(120)
            return fault.reason

        yield answer


def test_a_fault_gets_a_gpu_a_new_process_and_a_death_spares_the_other_workers(ask):
    first = ask(CPU, os.getpid)
    assert ask(GPU, os.getpid) != ask(GPU, os.getpid)
    assert "SIGSEGV" in ask(GPU, lambda: os.kill(os.getpid(), signal.SIGSEGV))
    assert ask(CPU, os.getpid) == first


def test_a_signal_to_a_worker_asks_one_job_to_stop(ask):
    assert ask(CPU, lambda: signal.raise_signal(signal.SIGTERM) or bool(signals.requested)) == "True"
    assert ask(CPU, lambda: bool(signals.requested)) == "False"


def test_a_job_that_cannot_be_sent_is_a_fault(ask):
    lock = threading.Lock()
    assert "pickle" in ask(CPU, lambda: lock)


def test_closing_ends_the_workers():
    with closing(local.Processes([CPU])) as workers:
        workers.submit(CPU, lambda: Fault(str(os.getpid())))
        [(_, fault)] = workers.collect(120)
        workers.submit(CPU, signal.pause)
    assert not psutil.pid_exists(int(fault.reason))


def test_a_second_ctrl_c_does_not_wait_but_an_echo_of_the_first_does(monkeypatch):
    reached = []

    def press_three_times():
        with signals.deferred():
            for echo in (60, 60, -1):
                monkeypatch.setattr(signals, "_ECHO", echo)
                signal.raise_signal(signal.SIGINT)
                reached.append(echo)

    with pytest.raises(KeyboardInterrupt):
        press_three_times()
    assert reached == [60, 60]
