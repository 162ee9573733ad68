"""Agent steps per second on one core, beside Stable-Baselines3 with the same settings.

Each side runs in a fresh process pinned to one core. Its clock covers building the environments and the
network, training, and writing the logs; it leaves out Python's imports. The sides alternate, and the ratio
is the median over the repeats.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Case:
    name: str
    env: str
    algo: str
    network: str
    runs: int
    steps: int
    target: float


CASES = [
    Case("cartpole-a2c", "CartPole-v1", "a2c", "mlp", runs=64, steps=40_000, target=20),
    Case("cartpole-ppo", "CartPole-v1", "ppo", "mlp", runs=64, steps=40_960, target=12),
    Case("pacman-a2c", "ALE/Pacman-v5", "a2c", "nature-cnn", runs=1, steps=40_000, target=1.4),
]


def write_study(case: Case, folder: Path) -> Path:
    path = folder / "study.toml"
    path.write_text(
        f'envs = ["{case.env}"]\nalgos = ["{case.algo}"]\nseeds = {case.runs}\nsteps = {case.steps}\n'
        f'[train]\nnetwork = "{case.network}"\n'
        "[evaluation]\nepisodes = 0\n"  # the peer does not evaluate either
    )
    return path


def ours(case: Case, folder: Path) -> float:
    import ablation

    runs = ablation.run(write_study(case, folder), out=folder / "out", jobs=1, device="cpu", report=False)
    if (runs["status"] != "done").any():
        raise RuntimeError(f"not every run finished:\n{runs}")
    # The runs train at once, so the cohort took as long as its last run.
    seconds = max(json.loads(Path(run, "run.json").read_text())["seconds"] for run in runs["folder"])
    return float(runs["steps"].sum() / seconds)


def theirs(case: Case, folder: Path) -> float:
    """One run: each further one would take as long again."""
    import torch
    import torch._dynamo  # its optimizers import this on first use, which should not be on the clock
    from stable_baselines3.common.logger import configure

    from ablation.launch.launch import prepare
    from benchmarks import sb3

    torch.set_num_threads(1)
    settings = prepare(write_study(case, folder), out=folder / "out").selected[0].settings
    started = time.perf_counter()
    envs = sb3.make_envs(case.env, settings.train.num_envs, settings.atari, logs=folder)
    model = sb3.make_model(case.algo, settings.train, envs)
    model.set_logger(configure(str(folder), ["csv"]))
    model.learn(case.steps, log_interval=max(case.steps // settings.train.batch // 200, 1))
    return model.num_timesteps / (time.perf_counter() - started)


def pin() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def measure(side: Callable[[Case, Path], float], case: Case) -> float:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context, initializer=pin) as process:
        return process.submit(side, case, Path(folder)).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=[case.name for case in CASES], help="default: all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, help="per run, instead of each case's own")
    arguments = parser.parse_args()

    print("| Case | Runs | Steps each | SB3, steps/s | ablate, steps/s | Ratio (range) | Target |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case in CASES:
        if arguments.case and case.name not in arguments.case:
            continue
        case = replace(case, steps=arguments.steps or case.steps)
        pairs = [(measure(theirs, case), measure(ours, case)) for _ in range(arguments.repeats)]
        peer, own = map(statistics.median, zip(*pairs, strict=True))
        ratios = [fast / slow for slow, fast in pairs]
        ratio = statistics.median(ratios)
        print(
            f"| {case.name} | {case.runs} | {case.steps:,} | {peer:,.0f} | {own:,.0f} "
            f"| {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
            f"| {case.target}: {'met' if ratio >= case.target else 'missed'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
