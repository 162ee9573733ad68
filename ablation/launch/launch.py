"""A study made ready to train, and training what its results folder lacks."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ablation.envs.lookup import TensorSource
from ablation.errors import InputError, require_extra
from ablation.launch.planning import existing
from ablation.launch.planning.cohorts import Cohort, form_cohorts, workers_that_fit
from ablation.launch.planning.grid import Grid, resolve
from ablation.launch.planning.resources import capacity, footprint
from ablation.launch.planning.resources.devices import choose_devices, emulator_threads, require_device_name
from ablation.launch.scheduling.dispatch import Dispatch
from ablation.launch.scheduling.membership import join
from ablation.launch.scheduling.retries import RandomPolicy, Training, Work
from ablation.launch.workers import local, progress, signals
from ablation.launch.workers.dask import Cluster
from ablation.launch.workers.job import Workplace
from ablation.launch.workers.provenance import provenance
from ablation.store import lock, manifests
from ablation.study.checks import Count, NonNegative, checked
from ablation.study.schema import load_study
from ablation.study.specs import RunSpec, select

CHECKPOINT_EVERY = 120  # seconds


@dataclass(frozen=True)
class Launch:
    grid: Grid
    selected: list[RunSpec]  # the part of the grid that was asked for
    root: Path
    devices: list[str]  # one per worker; with a scheduler, a stand-in until its workers are known
    most: int | None  # runs in a cohort
    memory: int  # bytes that each worker's cohort may take
    device: str  # as asked for
    jobs: int | None  # as asked for
    checkpoint_every: float
    whole: list[RunSpec] | None  # of which `selected` is a shard
    scheduler: str | None
    tensorboard: bool

    def missing(self) -> list[RunSpec]:
        finished = existing.finished_runs(self.grid, self.root)
        return [run for run in self.selected if (*run.group, run.seed) not in finished]

    def cohorts(self, runs: Sequence[RunSpec]) -> list[Cohort]:
        starts = [existing.start_of(self.root, run) for run in runs]
        return form_cohorts(runs, self.grid.envs, self.devices, self.most, starts=starts, memory=self.memory)

    def report(self, write: Callable[[Path], object]) -> None:
        """Call `write` if there are results, one launch at a time. A shard leaves it to the last shard to end."""
        statuses = {folder: run["status"] for folder, run in manifests.read_runs(self.root).items()}
        awaited = (statuses.get(existing.folder_of(self.root, run), "running") == "running" for run in self.whole or ())
        if any(status in manifests.FINISHED for status in statuses.values()) and not any(awaited):
            with lock.hold(self.root, name=".report.lock"):
                write(self.root)


def prepare(
    study: str | Path,
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    device: str = "auto",
    cohort: int | None = None,
    seeds: int | Sequence[int] | None = None,
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    only: Mapping[str, Any] | None = None,
    checkpoint_every: float | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    tensorboard: bool = False,
) -> Launch:
    """Check everything that can be checked. Nothing is written."""
    shortcuts = {"seeds": list(seeds) if isinstance(seeds, range | tuple) else seeds, "steps": steps}
    changes = {**(overrides or {}), **{key: value for key, value in shortcuts.items() if value is not None}}
    parsed = load_study(study, changes)
    most, jobs = checked(Count | None, cohort, "--cohort"), checked(Count | None, jobs, "--jobs")
    interval = checked(NonNegative | None, checkpoint_every, "--checkpoint-every")
    part = _shard(shard)
    if checked(str | None, scheduler, "--scheduler") == "":
        raise InputError("--scheduler: the address is empty; it looks like tcp://HOST:8786")
    if tensorboard:
        require_extra("tensorboard", "tensorboard", "--tensorboard")
    require_device_name(device)

    grid = resolve(parsed)
    chosen = select(grid.runs, only or {})
    if not chosen:
        raise InputError("--only: no run matches")
    simulators = not all(isinstance(grid.envs[run.env], TensorSource) for run in chosen)
    devices = ["cpu"] if scheduler else choose_devices(device, jobs, simulators=simulators)
    memory = capacity.usable_memory()
    if jobs is None:
        devices = devices[: workers_that_fit(chosen, grid.envs, memory)]
    launch = Launch(
        grid=grid,
        selected=chosen[part],
        root=Path("results", parsed.path.stem) if out is None else Path(out),
        devices=devices,
        most=most,
        memory=memory // len(devices) - footprint.WORKER,
        device=device,
        jobs=jobs,
        checkpoint_every=CHECKPOINT_EVERY if interval is None else interval,
        whole=None if shard is None else chosen,
        scheduler=scheduler,
        tensorboard=tensorboard,
    )
    launch.missing()
    return launch


def _shard(text: str | None) -> slice:
    """Every Nth run, so that each shard gets its share of every environment."""
    if text is None:
        return slice(None)
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", str(text))
    if not match or not int(match[2]) or int(match[1]) > int(match[2]):
        raise InputError(f"--shard {text}: must be I/N, as in 3/8, with I from 1 to N, or from 0 to N-1")
    index, count = int(match[1]), int(match[2])
    return slice((index - 1) % count, None, count)


def train_missing(launch: Launch, observer: progress.Observer, *, in_process: bool = False) -> None:
    """Raises `KeyboardInterrupt` after a signal, and `OSError` if the disk is full, once the workers have stopped."""
    try:
        with ExitStack() as stack:
            _train_missing(launch, observer, stack, in_process)
    except OSError as error:
        if not manifests.is_disk_full(error):
            raise
        advice = "Results and checkpoints are kept: make room, and the same command goes on"
        raise OSError(error.errno, f"cannot write to {launch.root}: {error.strerror}. {advice}") from error


def _train_missing(launch: Launch, observer: progress.Observer, stack: ExitStack, in_process: bool) -> None:
    cluster = Cluster(launch.scheduler, launch.device, launch.jobs, observer.note) if launch.scheduler else None
    if cluster:
        stack.enter_context(closing(cluster))
    membership = stack.enter_context(join(launch.grid, launch.root, observer.note))
    root, lease = launch.root.absolute(), membership.lease
    if cluster:
        cluster.admit(root, lease.name)
        devices = [seat.device for seat in cluster.seats()]
        launch = replace(launch, devices=devices, memory=cluster.memory - footprint.WORKER)
    cohorts = launch.cohorts(launch.missing())
    membership.publish(tensorboard=launch.tensorboard)
    observer.note(_announcement(launch, cohorts))
    work: list[Work] = [*_random_policies(launch), *map(Training, cohorts)]
    if not work:
        return

    origin = provenance(launch.grid.study.path.parent)
    place = Workplace(root, membership.study, lease.name, origin, launch.checkpoint_every, launch.tensorboard)
    workers = cluster or _local_workers(launch.devices, len(cohorts), in_process)
    with signals.deferred(), progress.watch(root, cohorts, observer) as tally, closing(workers):
        Dispatch(work, workers, place, tally).run(lease.release)


def _local_workers(devices: Sequence[str], cohorts: int, in_process: bool) -> local.Workers:
    threads = emulator_threads(devices[: max(cohorts, 1)], capacity.usable_cores())
    seats = [local.Seat(str(index), device, threads) for index, device in enumerate(devices)]
    return local.ThisProcess(seats[0]) if in_process else local.Processes(seats)


def _random_policies(launch: Launch) -> list[RandomPolicy]:
    """One for each environment that has no score under its present protocol."""
    work = []
    for env, settings in {run.env: run.settings for run in launch.selected}.items():
        protocol = {"atari": settings.model_dump()["atari"], "source": settings.sources.get(env)}
        if not existing.random_policy(launch.root, env, protocol):
            work.append(RandomPolicy(env, launch.grid.envs[env], protocol))
    return work


def _announcement(launch: Launch, cohorts: Sequence[Cohort]) -> str:
    total, missing = len(launch.selected), sum(len(cohort.runs) for cohort in cohorts)
    if not missing:
        return f"Nothing to train: {total} of {total} runs are already in {launch.root}"
    devices = ", ".join(dict.fromkeys(launch.devices))
    where = f"{devices} through {launch.scheduler}" if launch.scheduler else devices
    resumed = sum(len(cohort.runs) for cohort in cohorts if cohort.start)
    going_on = f"; {resumed} of them from checkpoints" if resumed else ""
    return f"Training {missing} of {total} runs on {where} into {launch.root}{going_on}"
