"""Worker processes."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import joblib

Result = TypeVar("Result")


def run_all(jobs: Sequence[Callable[[], Result]], workers: int) -> list[Result]:
    """Call each job, in this process if there is one worker. Raises `BrokenExecutor` if a worker is killed."""
    options = {"inner_max_num_threads": 1, "initializer": _serve, "initargs": (os.getpid(),)}
    with joblib.parallel_config(backend="loky", idle_worker_timeout=10, **options):
        parallel = joblib.Parallel(n_jobs=max(min(workers, len(jobs)), 1), batch_size=1, max_nbytes=None)
        results: list[Result] = parallel(joblib.delayed(job)() for job in jobs)
    return results


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it: loky's orphans would keep writing."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
