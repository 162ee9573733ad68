"""The time and memory of `ablate report` on large made-up studies, and the time of `ablate --help`.

python -m benchmarks.reporting
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

_BUDGET, _EPISODES, _UPDATES = 200_000, 1000, 200
_SITES = ("observation", "reward", "return", "td", "advantage", "gradient")
_COLUMNS = ["loss", "policy_loss", "value_loss", "entropy", "kl", "grad_norm", "actor_grad_norm", "critic_grad_norm"]


class Shape(NamedTuple):
    """Every study has two algorithms and ten arms."""

    envs: int
    seeds: int

    @property
    def runs(self) -> int:
        return self.envs * 2 * 10 * self.seeds


# Three ways to have about 1,000 runs, and then the second with ten times the seeds or the environments.
SHAPES = [Shape(1, 50), Shape(5, 10), Shape(17, 3), Shape(5, 100), Shape(50, 10)]


def write_study(root: Path, shape: Shape) -> None:
    """Files of the size that 200,000 steps of CartPole leave."""
    random, groups = np.random.default_rng(0), []
    for env, algo, arm in itertools.product(range(shape.envs), ("a2c", "ppo"), range(10)):
        key = {"format": 1, "env": f"Env{env}-v0", "algo": algo, "arm": f"arm-{arm}", "point": ""}
        site = _SITES[arm % len(_SITES)]
        chains = {site: [{"use": f"method-{arm}", "options": {}}]} if arm else {}
        effects = [f"{site}.method-{arm}.{kind}" for kind in ("scale", "change", "sigma", "rms", "clipped") if arm]
        settings = {
            "steps": _BUDGET,
            "train": {f"setting_{index}": index for index in range(30)},
            "normalizers": chains,
        }
        groups.append(key | {"seeds": list(range(shape.seeds))})
        for seed in range(shape.seeds):
            folder = root / f"env{env}" / algo / str(arm) / f"seed-{seed}"
            folder.mkdir(parents=True)
            steps = np.linspace(0, _BUDGET, _EPISODES + 1)[1:]
            returns = 20 + random.normal(300 + 10 * arm, 40) * steps / _BUDGET + random.normal(0, 20, _EPISODES)
            _write(
                folder / "episodes.csv", ["step", "return", "length"], np.c_[steps, returns, np.full(_EPISODES, 200)]
            )
            evaluation = np.c_[np.full(10, _BUDGET), returns[-10:], np.full(10, 200)]
            _write(folder / "evaluations.csv", ["step", "return", "length"], evaluation)
            updates = random.uniform(0.2, 0.7, (_UPDATES, len(_COLUMNS + effects)))
            _write(folder / "updates.csv", ["step", *_COLUMNS, *effects], np.c_[steps[4::5], updates])
            outcome = {"seed": seed, "status": "done", "steps": _BUDGET, "settings": settings}
            (folder / "run.json").write_text(json.dumps(key | outcome, indent=2))
        (root / f"env{env}" / "random.json").write_text(json.dumps(key | {"mean": 20}))
    (root / "study.json").write_text(json.dumps({"format": 1, "name": "large", "baseline": "arm-0", "groups": groups}))


def measure(*arguments: str | Path) -> tuple[float, float, float]:
    """The wall seconds, CPU seconds and peak MB of `ablate` in a process of its own."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "ablation", *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"ablate {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=2, action="append", metavar=("ENVS", "SEEDS"), help="repeatable")
    options = parser.parse_args(arguments)
    wall, cpu, _ = np.median([measure("--help") for _ in range(9)], 0)
    print(f"ablate --help: {wall:.2f} s, {cpu:.2f} CPU-seconds\n")
    print("| Runs | Environments | Seeds | Figures | Seconds | CPU-seconds | Peak MB |\n|--:|--:|--:|--:|--:|--:|--:|")
    for shape in [Shape(*each) for each in options.shape or SHAPES]:
        with tempfile.TemporaryDirectory() as folder:
            write_study(Path(folder), shape)
            costs = " | ".join(f"{cost:.0f}" for cost in measure("report", folder))
            figures = len(list(Path(folder).glob("report/figures/*.pdf")))
        print(f"| {shape.runs:,} | {shape.envs} | {shape.seeds} | {figures} | {costs} |", flush=True)


def _write(path: Path, header: Sequence[str], rows: np.ndarray) -> None:
    line = ",".join(["%.6g"] * len(header)) + "\n"
    path.write_text(",".join(header) + "\n" + line * len(rows) % tuple(rows.ravel().tolist()))


if __name__ == "__main__":
    main()
