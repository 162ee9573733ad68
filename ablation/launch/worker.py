"""What a worker does: train cohorts into their folders, and score the random policy."""

import math
import statistics
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ablation.envs.lookup import EnvSource
from ablation.launch import progress
from ablation.launch.cohorts import Cohort, Task
from ablation.launch.provenance import processor
from ablation.launch.stored import folder_of
from ablation.store import manifests, paths
from ablation.store.writer import RunWriter
from ablation.study.specs import RunSpec
from ablation.training.agent import Agent
from ablation.training.loop import train
from ablation.training.numerics import reproducible
from ablation.training.random_policy import random_episodes
from ablation.training.recording import Recorder

_FLUSH_INTERVAL = 10  # seconds


@dataclass(frozen=True)
class Workplace:
    """What all the workers of one launch share."""

    root: Path
    provenance: dict[str, Any]
    threads: int  # that each worker's emulators may use

    def open(self, runs: Sequence[RunSpec], device: str) -> list[RunWriter]:
        """Start the folders of one cohort."""
        shared = self.provenance | {"device": device, "processor": processor(device)}
        writers = []
        for run in runs:
            settings = {"settings": run.settings.model_dump(), "settings_hash": run.settings.digest()}
            writers.append(RunWriter(folder_of(self.root, run), run.identity | settings | shared, len(runs)))
        return writers


def perform(task: Task, place: Workplace) -> None:
    for cohort in task.cohorts:
        writers = place.open(cohort.runs, task.device)
        heartbeat = progress.Heartbeat(place.root, cohort.runs, writers)
        with reproducible():
            _train_isolated(cohort, writers, torch.device(task.device), place.threads, heartbeat.send)
        heartbeat.send()


def _train_isolated(
    cohort: Cohort, writers: Sequence[RunWriter], device: torch.device, threads: int, beat: Callable[[], None]
) -> None:
    """If anything raises, train each half afresh, until only the runs at fault are left to fail."""
    try:
        _train(cohort, writers, device, threads, beat)
        return
    except Exception as error:
        if len(writers) == 1:
            writers[0].finish("failed", reason=f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
            return
    unfinished = [index for index, writer in enumerate(writers) if writer.status == "running"]
    middle = len(unfinished) // 2
    for half in filter(None, [unfinished[:middle], unfinished[middle:]]):
        for index in half:
            writers[index].start(len(half))
        part = Cohort([cohort.runs[index] for index in half], cohort.source)
        _train_isolated(part, [writers[index] for index in half], device, threads, beat)


def _train(
    cohort: Cohort, writers: Sequence[RunWriter], device: torch.device, threads: int, beat: Callable[[], None]
) -> None:
    steps, seeds = cohort.runs[0].settings.steps, [run.seed for run in cohort.runs]
    agent = Agent(cohort.runs, cohort.source.spaces, device)
    recorder = Recorder(agent, writers, steps)
    last_beat = last_flush = time.monotonic()
    with closing(train(agent, cohort.source, seeds, steps, threads)) as iterations:
        for iteration in iterations:
            recorder.record(iteration)
            if not recorder.live:
                break
            now = time.monotonic()
            if now - last_beat > progress.INTERVAL:
                beat()
                last_beat = now
            if now - last_flush > _FLUSH_INTERVAL:
                for writer in recorder.live.values():
                    writer.flush()
                last_flush = now


def score_random_policy(env: str, source: EnvSource, protocol: dict[str, Any], root: Path) -> str | None:
    """Write the environment's random.json. Returns a warning if there is no score."""
    try:
        with reproducible():
            episodes = random_episodes(source)
    except Exception as error:
        return f"The random policy could not play {env}: {type(error).__name__}: {error}"
    scores = [episode.score for episode in episodes]
    usable = len(scores) > 1 and all(map(math.isfinite, scores))
    summary = {
        "episodes": len(scores),
        "mean": statistics.fmean(scores) if usable else None,
        "standard_error": statistics.stdev(scores) / math.sqrt(len(scores)) if usable else None,
    }
    manifests.write(root / paths.env_folder(env) / "random.json", {"env": env, **summary, "protocol": protocol})
    return None if usable else f"The random policy has no score on {env}: its episodes never end, or are not finite."
