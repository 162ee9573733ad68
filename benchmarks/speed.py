"""Agent steps per second on the CPU, each as a ratio to a peer that is measured in the same run.

Every side of a case runs in a fresh process, pinned to one core unless it says otherwise. The sides take turns, and a
ratio is the median over the repeats.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass, replace

from benchmarks.sides import REJAX_PYTHON, Reading, Side, Work, ablate, bare_emulator, measure, rejax, stable_baselines


@dataclass(frozen=True)
class Row:
    title: str
    side: str
    peer: str
    target: float  # the least ratio of the two rates


@dataclass(frozen=True)
class Case:
    sides: dict[str, tuple[Side, Work]]
    rows: list[Row]


def _cartpole(algo: str, steps: int, times_sb3: float) -> Case:
    work, name = Work("CartPole-v1", algo, seeds=64, steps=steps), f"CartPole {algo.upper()}"
    lone = replace(work, seeds=1, steps=20_480)
    sides: dict[str, tuple[Side, Work]] = {
        "Rejax": (rejax, work),
        "one arm": (ablate, work),
        "eleven arms": (ablate, replace(work, seeds=20, steps=steps // 4, eleven_arms=True)),
        "one arm, as many runs": (ablate, replace(work, seeds=220, steps=steps // 4)),
        "SB3": (stable_baselines, lone),
        "alone": (ablate, lone),
    }
    rows = [
        Row(f"{name}, 64 runs", "one arm", "SB3", times_sb3),
        Row(f"{name}, 64 runs", "one arm", "Rejax", 1),
        Row(f"{name}, 11 arms x 20 seeds", "eleven arms", "one arm, as many runs", 0.8),
        Row(f"{name}, one run", "alone", "SB3", 2),
    ]
    return Case(sides, rows)


_NATURE = Work("ALE/Pacman-v5", "a2c", seeds=1, steps=24_000, network="nature-cnn")
_SMALL = replace(_NATURE, network="small-cnn")
_GRID = Work("CartPole-v1", "a2c", seeds=64, steps=10_000)
_PAIR = replace(_GRID, seeds=256, steps=12_000)

CASES = {
    "cartpole-a2c": _cartpole("a2c", 61_440, times_sb3=20),
    "cartpole-ppo": _cartpole("ppo", 30_720, times_sb3=12),
    "pacman-a2c": Case(
        {"SB3": (stable_baselines, _NATURE), "ablate": (ablate, _NATURE)},
        [Row("Pacman A2C, nature-cnn", "ablate", "SB3", 1.9)],
    ),
    "pacman-small": Case(
        {"the bare emulator": (bare_emulator, _SMALL), "ablate": (ablate, _SMALL)},
        [Row("Pacman A2C, small-cnn", "ablate", "the bare emulator", 0.6)],
    ),
    "scaling": Case(
        {
            "one worker": (ablate, _PAIR),
            "two workers": (ablate, replace(_PAIR, cores=2)),
            "64 runs": (ablate, _GRID),
            "640 runs": (ablate, replace(_GRID, seeds=640)),
        },
        [
            Row("CartPole A2C, 256 runs, two workers", "two workers", "one worker", 1.8),
            Row("CartPole A2C, 640 runs", "640 runs", "64 runs", 0.9),
        ],
    ),
}

HEADER = """\
| Work | Steps/s | Against | Its steps/s | Ratio (range) | Target | Peak memory, MB |
|---|--:|---|--:|--:|---|--:|"""


def report(case: Case, repeats: int, steps: int | None = None) -> None:
    """Print the case's rows."""
    sides = {name: (side, replace(work, steps=steps or work.steps)) for name, (side, work) in case.sides.items()}
    rounds = [{name: measure(*sides[name]) for name in sides} for _ in range(repeats)]
    for row in case.rows:
        if row.peer in sides:
            # A memory figure is of one process, so it means nothing where that has workers.
            memory = sides[row.side][1].cores == 1
            print(_line(row, [(each[row.side], each[row.peer]) for each in rounds], memory=memory), flush=True)


def _line(row: Row, pairs: list[tuple[Reading, Reading]], *, memory: bool) -> str:
    own, peer = (statistics.median(reading.rate for reading in side) for side in zip(*pairs, strict=True))
    ratios = [ours.rate / theirs.rate for ours, theirs in pairs]
    ratio, peak = statistics.median(ratios), f"{max(ours.memory for ours, _ in pairs) / 1e6:,.0f}" if memory else ""
    return (
        f"| {row.title} | {own:,.0f} | {row.peer} | {peer:,.0f} | {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
        f"| {row.target:g}: {'met' if ratio >= row.target else 'missed'} | {peak} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, help="per run, instead of each case's own")
    arguments = parser.parse_args()

    if not REJAX_PYTHON.exists():
        print("Rejax is left out: `make bench` installs it.", file=sys.stderr)
    print(HEADER)
    for name in arguments.case or CASES:
        case = CASES[name]
        sides = {key: side for key, side in case.sides.items() if key != "Rejax" or REJAX_PYTHON.exists()}
        report(Case(sides, case.rows), arguments.repeats, arguments.steps)


if __name__ == "__main__":
    main()
