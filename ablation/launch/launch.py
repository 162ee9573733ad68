"""A study made ready to train, and training what its results folder lacks."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib

from ablation.errors import InputError
from ablation.launch import pool, progress, stored, worker
from ablation.launch.cohorts import Cohort, assign, form_cohorts
from ablation.launch.devices import choose_devices
from ablation.launch.grid import Grid, resolve
from ablation.launch.provenance import provenance
from ablation.store import lock, manifests, paths
from ablation.study.checks import Count, checked
from ablation.study.schema import load_study
from ablation.study.specs import RunSpec, select


@dataclass(frozen=True)
class Launch:
    grid: Grid
    selected: list[RunSpec]  # the part of the grid that was asked for
    root: Path
    devices: list[str]  # one per worker
    most: int | None  # runs in a cohort

    def missing(self) -> list[RunSpec]:
        finished = stored.finished_runs(self.grid, self.root)
        return [run for run in self.selected if (*run.group, run.seed) not in finished]

    def cohorts(self, runs: Sequence[RunSpec]) -> list[Cohort]:
        return form_cohorts(runs, self.grid.envs, self.devices, self.most)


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
) -> Launch:
    """Check everything that can be checked. Nothing is written."""
    shortcuts = {"seeds": list(seeds) if isinstance(seeds, range | tuple) else seeds, "steps": steps}
    changes = {**(overrides or {}), **{key: value for key, value in shortcuts.items() if value is not None}}
    parsed = load_study(study, changes)
    most = checked(Count | None, cohort, "--cohort")
    devices = choose_devices(device, checked(Count | None, jobs, "--jobs"))
    grid = resolve(parsed)
    root = Path("results", parsed.path.stem) if out is None else Path(out)
    launch = Launch(grid, select(grid.runs, only or {}), root, devices, most)
    if not launch.selected:
        raise InputError("--only: no run matches")
    launch.missing()
    return launch


def train_missing(launch: Launch, observer: progress.Observer) -> None:
    waiting = partial(observer.note, f"Waiting for another launch to finish with {launch.root}")
    with lock.hold(launch.root, waiting):
        missing = launch.missing()
        manifests.write(launch.root / "study.json", stored.study_manifest(launch.grid))
        tasks = assign(launch.cohorts(missing), launch.devices)
        observer.note(_announcement(launch, missing))

        workers = max(min(len(launch.devices), len(tasks)), 1)
        threads = max(joblib.cpu_count() // workers, 1)
        place = worker.Workplace(launch.root.absolute(), provenance(launch.grid.study.path.parent), threads)
        jobs = _random_policy_jobs(launch)
        jobs += [partial(worker.perform, task, place) for task in tasks]
        if not jobs:
            return
        try:
            with progress.watch(launch.root, missing, observer):
                warnings = pool.run_all(jobs, len(launch.devices))
        except BrokenExecutor:
            reason = "a worker process was killed before this run finished, perhaps for lack of memory"
            for cohort in launch.cohorts(launch.missing()):
                for writer in place.open(cohort.runs, launch.devices[0]):
                    writer.finish("failed", reason=reason)
            return
        for warning in filter(None, warnings):
            observer.note(warning)


def _random_policy_jobs(launch: Launch) -> list[Callable[[], str | None]]:
    """One for each environment that has no score under its present protocol."""
    jobs: list[Callable[[], str | None]] = []
    for env, settings in {run.env: run.settings for run in launch.selected}.items():
        protocol = {"atari": settings.model_dump()["atari"], "source": settings.sources.get(env)}
        path = launch.root / paths.env_folder(env) / "random.json"
        if not path.exists() or manifests.read(path).get("protocol") != protocol:
            source = launch.grid.envs[env]
            jobs.append(partial(worker.score_random_policy, env, source, protocol, launch.root.absolute()))
    return jobs


def _announcement(launch: Launch, missing: Sequence[RunSpec]) -> str:
    total = len(launch.selected)
    if not missing:
        return f"Nothing to train: {total} of {total} runs are already in {launch.root}"
    devices = ", ".join(dict.fromkeys(launch.devices))
    return f"Training {len(missing)} of {total} runs on {devices} into {launch.root}"
