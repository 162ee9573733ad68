"""Measure the random policy's shipped scores again, which takes about ten minutes. Status 1 if any differs."""

import argparse

from ablation.envs.atari.shipped import SCORES
from ablation.envs.atari.vector import atari_spaces
from ablation.envs.lookup import AtariSource
from ablation.training.random_policy import measured_score


def main(arguments: list[str] | None = None) -> int:
    games = sorted({game for game, _ in SCORES})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", action="append", choices=games, help="default: all")
    chosen, differs = parser.parse_args(arguments).game or games, False
    for (game, protocol), shipped in SCORES.items():
        if game in chosen:
            score = measured_score(AtariSource(atari_spaces(game, protocol), game, protocol))
            print(game, protocol.wrappers, score, "as shipped" if score == shipped else f"shipped: {shipped}")
            differs |= score != shipped
    return int(differs)


if __name__ == "__main__":
    raise SystemExit(main())
