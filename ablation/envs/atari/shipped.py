"""The random policy's scores on the games of the bundled studies, which would each take minutes to measure.

They are what `random_policy.measured_score` gives. `python -m benchmarks.random_scores` measures them again.
"""

from importlib.metadata import version
from typing import Any

from ablation.study.atari import Atari

ALE_PY = "0.12.1"  # another version may play differently

SCORES = {
    ("gravitar", Atari()): {"episodes": 400, "mean": 171.125, "standard_error": 9.673230557111081},
    ("pacman", Atari()): {"episodes": 160, "mean": 16.25, "standard_error": 0.7589611403613602},
    ("pong", Atari()): {"episodes": 40, "mean": -20.475, "standard_error": 0.12397011633288782},
    ("pong", Atari(wrappers="cleanrl")): {"episodes": 40, "mean": -20.25, "standard_error": 0.11180339887498948},
}


def shipped_score(game: str, protocol: Atari) -> dict[str, Any] | None:
    # A random policy does not look at the frames.
    score = SCORES.get((game, protocol.model_copy(update={"frame_stack": Atari().frame_stack})))
    return dict(score) if score and version("ale-py") == ALE_PY else None
