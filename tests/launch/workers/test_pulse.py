"""Looking at a running job's stack does the job no harm."""

import gc
import subprocess
import sys
import threading

import pytest

from ablation.launch.workers import pulse

# Each look meets garbage whose finalizer lets the job run, while the job keeps entering and leaving frames.
WATCHED_AMID_GARBAGE = """
import gc, sys, threading, time
from ablation.launch.workers import pulse

class Cycle:
    def __init__(self):
        self.me = self

    def __del__(self):
        time.sleep(1e-5)

def dive(depth):
    return dive(depth - 1) if depth else time.sleep(0)

def work():
    while not done.is_set():
        for depth in (400, 3, 40):
            dive(depth)

done = threading.Event()
job = threading.Thread(target=work, daemon=True)
job.start()
for look in range(1000):
    gc.collect(0)
    gc.set_threshold(2 + look % 20)
    Cycle()
    {look}
done.set()
job.join()
"""


@pytest.mark.slow
@pytest.mark.parametrize("look", ["_position(job.ident)", "_stuck(pulse.Pulse(0, 0), sys._getframe(), job.ident)"])
def test_a_collection_during_a_look_does_not_crash_the_process(look):
    program = WATCHED_AMID_GARBAGE.format(look=f"pulse.{look}")
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize("collecting", [True, False])
def test_a_look_leaves_the_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        pulse._position(threading.get_ident())
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
