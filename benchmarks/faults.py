"""Kill a launch again and again, and check that its results are the uninterrupted launch's, byte for byte.

SIGKILL goes to the parent and to one worker in turn. Most come a random moment after a random share of the training
is saved; the rest come soon after the last kill, while processes start and environments replay. A launch that has
ended is started again, with other --jobs and --cohort.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ablation.store import checkpoints, manifests

# Long enough that every Gymnasium and ALE environment is reseeded, unless the steps are cut.
STUDY = """
envs = ["CartPole-v1", "ALE/Pacman-v5", "Hopper-v5", "LunarLander-v3"]
algos = ["ppo"]
seeds = {seeds}
steps = {steps}

[train]
num_envs = 2
rollout = {rollout}
epochs = 1
minibatches = 2
hidden = [32]
anneal = true

[atari]
sticky_actions = 0.25
max_frames = {frames}

[evaluation]
episodes = 1
every = 5000
max_length = 50

[arms.lstm]
observation = "running"
reward = "return-scale"
td = "rbs"
gradient = "autoclip"
train = {{ recurrent = true, lstm_size = 16 }}
"""
SECOND_ARM = '[arms.popart]\nreward = "running"\nreturn = "popart"\nadvantage = "minibatch"\n'
_COMPARED = ("episodes.csv", "updates.csv", "evaluations.csv", "agent.safetensors")


@dataclass(frozen=True)
class Size:
    seeds: int
    steps: int
    rollout: int
    frames: int
    arms: int
    most_jobs: int
    checkpoint_every: float
    early: float  # the share of kills that do not wait for progress


FULL = Size(seeds=3, steps=12_000, rollout=32, frames=108_000, arms=2, most_jobs=2, checkpoint_every=0.3, early=0.2)
SHORT = Size(seeds=1, steps=400, rollout=8, frames=160, arms=1, most_jobs=1, checkpoint_every=0, early=0)


@dataclass
class Outcome:
    kills: Counter[str] = field(default_factory=Counter)  # by victim
    resumes: Counter[str] = field(default_factory=Counter)  # by environment
    files: int = 0
    faults: list[str] = field(default_factory=list)


class Watch:
    """Follows a results folder from outside. Saved work that was done again would be saved again."""

    def __init__(self, root: Path):
        self._root = root
        self._seen: set[tuple[Path, int]] = set()
        self._reached: dict[Path, int] = {}
        self._finished: dict[Path, int] = {}
        self.repeated: set[str] = set()

    def steps_saved(self) -> int:
        for folder, run in manifests.read_runs(self._root).items():
            reached = self._reached.get(folder, 0)
            for steps in checkpoints.steps_saved(folder):
                with suppress(FileNotFoundError):
                    stamp = checkpoints.path(folder, steps), checkpoints.path(folder, steps).stat().st_mtime_ns
                    if stamp not in self._seen and steps <= reached:
                        self.repeated.add(f"{folder} saved step {steps} after it had saved step {reached}")
                    self._seen.add(stamp)
                    self._reached[folder] = max(self._reached.get(folder, 0), steps)
            if run["status"] in manifests.FINISHED:
                self._reached[folder] = run["settings"]["steps"] + 1
                written = (folder / "run.json").stat().st_mtime_ns
                if self._finished.setdefault(folder, written) != written:
                    self.repeated.add(f"{folder} was written after it had finished")
        return sum(self._reached.values())


class Launcher:
    def __init__(self, study: Path, out: Path, size: Size, dice: random.Random):
        self._study, self._out, self._size, self._dice = study, out, size, dice
        self._start()

    def _start(self) -> None:
        options = {
            "--out": self._out,
            "--device": "cpu",
            "--jobs": self._dice.randint(1, self._size.most_jobs),
            "--cohort": self._dice.randint(1, self._size.seeds),
            "--checkpoint-every": self._size.checkpoint_every,
        }
        command = [sys.executable, "-m", "ablation", "run", str(self._study), "--no-report"]
        with self._out.with_suffix(".log").open("a") as log:
            arguments = [f"{name}={value}" for name, value in options.items()]
            self._parent = psutil.Popen([*command, *arguments], stdout=log, stderr=log)

    def is_done(self) -> bool:
        """Also starts a launch that was killed again, or one that gave up on runs whose workers kept being killed."""
        status = self._parent.poll()
        if status not in (None, 0):
            runs = manifests.read_runs(self._out).values()
            reasons = [run["reason"] for run in runs if run["status"] == "failed"]
            if status > 0 and not (reasons and all("was killed" in reason for reason in reasons)):
                raise RuntimeError(f"the launch ended with {status}:\n{self._out.with_suffix('.log').read_text()}")
            self._start()
        return bool(status == 0)

    def kill(self, victim: str) -> bool:
        """False if there was nobody to kill just now."""
        with suppress(psutil.NoSuchProcess):
            workers = [child for child in self._parent.children() if "popen_loky" in " ".join(child.cmdline())]
            if victim == "worker" and workers:
                self._dice.choice(workers).kill()
                return True
            if victim == "parent" and self._parent.poll() is None:
                self._parent.kill()
                self._parent.wait()
                _require_gone(workers)
                return True
        return False

    def close(self) -> None:
        self.kill("parent")


def _require_gone(workers: list[psutil.Process]) -> None:
    deadline = time.monotonic() + 60
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    worker.kill()
                    raise RuntimeError("a worker outlived its parent")
                time.sleep(0.02)


def harass(study: Path, out: Path, size: Size, kills: int, dice: random.Random, outcome: Outcome) -> None:
    """Train the study into `out`, with this many kills unless it ends first."""
    watch, launcher = Watch(out), Launcher(study, out, size, dice)
    total = 0.95 * 4 * size.arms * size.seeds * size.steps  # the rest is left so that the last kill is in time

    def wait(steps: float, seconds: float) -> bool:
        """Until that much is saved, and then that long. False if the launch ends first."""
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            done = launcher.is_done()
            if watch.steps_saved() >= steps and deadline is None:
                deadline = time.monotonic() + seconds
            if done:
                return False
            time.sleep(0.03)
        return True

    try:
        for index in range(kills):
            victim = ("parent", "worker")[outcome.kills.total() % 2]
            moment = total * (index + dice.uniform(0.05, 0.8)) / kills, dice.uniform(0, 2 * size.checkpoint_every)
            early = dice.random() < size.early and index < 0.9 * kills
            alive = wait(0, dice.uniform(0, 10)) if early else wait(*moment)
            while alive and not launcher.kill(victim):
                alive = wait(0, 0.1)
            outcome.kills[victim] += alive
        wait(float("inf"), 0)
    finally:
        launcher.close()
    outcome.faults += sorted(watch.repeated)


def compare(expected: Path, actual: Path, outcome: Outcome) -> None:
    for folder in manifests.read_runs(expected):
        twin = actual / folder.relative_to(expected)
        run = json.loads((twin / "run.json").read_bytes())
        resumed = run.get("resumed", {"count": 0, "exact": True, "notes": []})
        outcome.resumes[run["env"]] += resumed["count"]
        outcome.faults += [f"{twin}: {note}" for note in resumed["notes"]]
        for name in _COMPARED:
            outcome.files += 1
            if (folder / name).read_bytes() != (twin / name).read_bytes():
                outcome.faults.append(f"{twin / name} differs")


def trial(folder: Path, size: Size, kills: int, seed: int) -> Outcome:
    import ablation

    study, dice, outcome = folder / "study.toml", random.Random(seed), Outcome()
    folder.mkdir(parents=True, exist_ok=True)
    study.write_text(STUDY.format(**vars(size)) + SECOND_ARM * (size.arms - 1))
    runs = ablation.run(study, out=folder / "whole", jobs=size.most_jobs, device="cpu", report=False)
    if (runs["status"] != "done").any():
        raise RuntimeError(f"not every run finished without kills:\n{runs}")
    while left := kills - outcome.kills.total():
        out = Path(tempfile.mkdtemp(prefix="killed-", dir=folder))
        if size is SHORT:  # scoring the random policy again would take longer than the training
            for score in (folder / "whole").glob("*/random.json"):
                manifests.replace_file(out / score.parent.name / score.name, score.read_bytes())
        harass(study, out, size, left, dice, outcome)
        compare(folder / "whole", out, outcome)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="of the choice of moments, workers and options")
    parser.add_argument("--short", action="store_true", help="train one tiny run in each environment")
    parser.add_argument("--out", type=Path, help="keep the results here, and reuse any uninterrupted ones")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcome = trial(
            arguments.out or Path(folder), SHORT if arguments.short else FULL, arguments.kills, arguments.seed
        )
    print("Kills: " + ", ".join(f"{count} of a {victim}" for victim, count in outcome.kills.items()))
    print("Resumes: " + ", ".join(f"{count} in {env}" for env, count in outcome.resumes.items()))
    print("\n".join(outcome.faults) or f"All {outcome.files} files are identical, and no saved work was done again.")
    sys.exit(bool(outcome.faults))


if __name__ == "__main__":
    main()
