"""Agent steps per second on a GPU with all the machine's cores.

`--quick` goes through the same steps at toy sizes, on the CPU if there is no GPU. Its figures mean nothing.
"""

import argparse
from dataclasses import replace

import torch

from benchmarks.sides import Work, ablate, bare_emulator, measure
from benchmarks.speed import HEADER, Row, report

_CARTPOLE_TARGET = 10_000_000  # steps a second, on an H100 with 16 cores


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args(arguments).quick
    if not (on_gpu := torch.cuda.is_available()) and not quick:
        parser.error("there is no CUDA GPU here; --quick runs on the CPU")

    device = "cuda:0" if on_gpu else "cpu"
    cartpole = Work("CartPole-v1", "a2c", seeds=1024, steps=100_000, cores=None, device=device)
    pacman = Work("ALE/Pacman-v5", "a2c", seeds=8, steps=100_000, network="small-cnn", cores=None, device=device)
    if quick:
        cartpole, pacman = (
            replace(cartpole, seeds=2, steps=400, cores=1),
            replace(pacman, seeds=1, steps=80, cores=1, max_frames=40),
        )
    print(f"\n{torch.cuda.get_device_name(0) if on_gpu else 'No GPU'}, torch {torch.__version__}\n\n{HEADER}")
    graphed, eager = (measure(ablate, replace(cartpole, replay=replay)).rate for replay in (True, False))
    verdict = "met" if graphed >= _CARTPOLE_TARGET else "missed"
    print(
        f"| `graphs` | CartPole A2C, {cartpole.seeds:,} runs | {graphed:,.0f} steps/s | no CUDA graphs "
        f"| {eager:,.0f} steps/s | {graphed / eager:.2f} | {_CARTPOLE_TARGET:,} steps/s: {verdict} | |",
        flush=True,
    )

    emulators = bare_emulator, replace(pacman, steps=max(pacman.steps // 8, 80))
    row = Row(f"Pacman A2C, {pacman.seeds} runs", (ablate, pacman), "the bare emulators", emulators, 0.8)
    report({"small-cnn": row}, repeats=1)


if __name__ == "__main__":
    main()
