"""The workers of a Dask cluster, each of which trains one cohort at a time in its own process.

Every job is tied to its worker. Left to itself, Dask would pass a job that kills its worker on to the next.
"""

import gc
import math
import os
import pickle
import platform
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from joblib.externals.loky.backend.reduction import dumps

from ablation.errors import InputError, require_extra
from ablation.launch.planning.resources.capacity import usable_memory
from ablation.launch.planning.resources.devices import choose_devices
from ablation.launch.workers import signals
from ablation.launch.workers.faults import Fault, Job, fault_of, killed
from ablation.launch.workers.local import Ended, NoWorkersError, Seat
from ablation.launch.workers.provenance import software
from ablation.store import leases

PATIENCE = 120  # seconds for which a cluster may have no worker
_ROLL_CALL = 1  # seconds between asking the scheduler who is there
_FILE_DELAY = 10  # seconds that a new file may take to show on another machine

_one_job = threading.Lock()  # torch's settings are the process's, and two launches may pick the same worker


class _Survey(NamedTuple):
    """What a worker says of itself."""

    objection: str | None
    devices: Sequence[str] = ()
    machine: str = ""  # equal for workers that see the same GPUs
    threads: int = 1
    memory: int = 0


class Cluster:
    def __init__(self, address: str, device: str, most: int | None, note: Callable[[str], None]):
        require_extra("dask", "distributed", "--scheduler")
        import distributed

        try:
            self._client: Any = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--scheduler {address}: no Dask scheduler answers there ({error})") from None
        self._address, self._device, self._most, self._note = address, device, most, note
        self._surveys: dict[str, Any] = {}  # under way, by worker address
        self._objections: dict[str, str] = {}
        self._seats: dict[str, tuple[Seat, _Survey]] = {}
        self._jobs: dict[Seat, Any] = {}
        self._present: set[str] = set()
        self._last_roll_call, self._last_staffed = float("-inf"), time.monotonic()

    @property
    def memory(self) -> int:
        """Bytes that each worker can take, at least."""
        return min(survey.memory for _, survey in self._seats.values())

    def admit(self, root: Path, lease: str) -> None:
        """Wait for the first workers, and refuse the cluster if any of them is unfit. Later ones are passed over."""
        self._survey = partial(_survey, root, lease, software(), self._device)
        self._roll_call()
        if len(self._present) < (self._most or 1):
            self._note(f"Waiting up to {PATIENCE} s for workers to join {self._address}")
        deadline = time.monotonic() + PATIENCE
        while self._surveys or len(self._seats) < (self._most or 1):
            # A worker that is busy with somebody else's task answers when that ends.
            if time.monotonic() > deadline and (self._seats or not self._surveys):
                break
            time.sleep(0.1)
            self._roll_call()
            for address, objection in self._objections.items():
                raise InputError(f"--scheduler: the worker at {address} {objection}")
        if not self._seats:
            raise InputError(f"--scheduler {self._address}: no worker joined within {PATIENCE} s; start `dask worker`")

    def seats(self) -> Sequence[Seat]:
        if self._seats or self._surveys:
            self._last_staffed = time.monotonic()
        elif time.monotonic() > self._last_staffed + PATIENCE:
            raise NoWorkersError(f"{self._address} has had no worker for {PATIENCE} s. The same command goes on later.")
        return [seat for seat, _ in self._seats.values()][: self._most]

    def submit(self, seat: Seat, job: Job) -> None:
        self._jobs[seat] = self._send(seat.name, partial(_perform, job))

    def collect(self, timeout: float) -> Ended:
        time.sleep(timeout)
        known = set(self._objections)
        self._roll_call()
        for address in self._objections.keys() - known:
            self._note(f"Passing over the worker at {address}, which {self._objections[address]}")
        ended = [seat for seat, job in self._jobs.items() if job.done() or seat.name not in self._present]
        return [(seat, self._outcome(seat)) for seat in ended]

    def abandon(self, seat: Seat) -> None:
        self._jobs.pop(seat).release()

    def close(self) -> None:
        self._client.close()

    def _send(self, address: str, call: Callable[[], object]) -> Any:
        # As bytes and a function that travels by value, so that the scheduler need not have ablate installed.
        return self._client.submit(
            lambda data: pickle.loads(data)(), bytes(dumps(call)), workers=[address], pure=False, retries=0
        )

    def _outcome(self, seat: Seat) -> Fault | None:
        from distributed import KilledWorker

        job = self._jobs.pop(seat)
        try:
            if job.status not in ("finished", "error") or seat.name not in self._present:
                return killed("its Dask worker left the cluster")
            fault: Fault | None = job.result(timeout=_FILE_DELAY)
            return fault
        except (KilledWorker, TimeoutError):
            return killed("its Dask worker died")
        except Exception as error:
            return fault_of(error)
        finally:
            job.release()

    def _roll_call(self) -> None:
        """Learn which workers there are, and survey the new ones."""
        if time.monotonic() > self._last_roll_call + _ROLL_CALL:
            try:
                self._present = set(self._client.nthreads())
            except Exception as error:
                self._present = set()
                if not signals.requested:
                    raise ConnectionError(f"the scheduler at {self._address} no longer answers") from error
            self._last_roll_call = time.monotonic()
        for known in (self._seats, self._surveys, self._objections):
            for address in known.keys() - self._present:
                del known[address]
        for address in sorted(self._present.difference(self._seats, self._surveys, self._objections)):
            self._surveys[address] = self._send(address, self._survey)
        for address in [address for address, survey in self._surveys.items() if survey.done()]:
            self._seat(address, self._surveys.pop(address))

    def _seat(self, address: str, answer: Any) -> None:
        try:
            survey: _Survey = answer.result(timeout=_FILE_DELAY)
        except TimeoutError:  # it has just died
            return
        except Exception as error:
            survey = _Survey(f"cannot run this version of ablate ({type(error).__name__}: {error}); install it there")
        if survey.objection:
            self._objections[address] = survey.objection
            return
        self._seats[address] = seat_for(address, survey, self._seats.values())


def seat_for(address: str, survey: _Survey, others: Iterable[tuple[Seat, _Survey]]) -> tuple[Seat, _Survey]:
    """A worker gets the device that the fewest others on its machine have."""
    in_use = Counter(seat.device for seat, other in others if other.machine == survey.machine)
    return Seat(address, min(survey.devices, key=in_use.__getitem__), survey.threads), survey


def _survey(root: Path, lease: str, expected: dict[str, str | None], device: str) -> _Survey:
    """Runs on a worker."""
    import distributed

    own = software()
    if changes := [
        f"{name} {own.get(name)}, not {value}" for name, value in expected.items() if own.get(name) != value
    ]:
        return _Survey(f"has {'; '.join(changes)}. Give it the same environment as this launch")
    deadline = time.monotonic() + _FILE_DELAY
    while not leases.exists(root, lease) and time.monotonic() < deadline:
        time.sleep(0.1)
    if not leases.exists(root, lease):
        return _Survey(f"does not see {root}; choose an --out on a file system that all workers share at one path")
    if not leases.is_live(root, lease):
        return _Survey(f"does not see this launch's file lock in {root}; mount that with locks across machines")
    try:
        devices = choose_devices(device, None)
    except InputError as error:
        return _Survey(f"cannot use {error}")
    worker = distributed.get_worker()
    machine = f"{platform.node()} {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    memory = min(worker.memory_manager.memory_limit or math.inf, usable_memory())
    return _Survey(None, devices, machine, worker.state.nthreads, int(memory))


def _perform(job: Job) -> Fault | None:
    with _one_job:
        fault = job()
        if fault and torch.cuda.is_initialized():
            gc.collect()
            with suppress(RuntimeError):
                torch.cuda.empty_cache()
        return fault
