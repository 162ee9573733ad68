from pathlib import Path

import pytest

from ablation.envs.atari.cache import remembered
from ablation.study.atari import Atari


@pytest.fixture
def score(monkeypatch):
    """Each measurement gives the next number."""
    monkeypatch.setenv("ABLATE_CACHE", "cache")
    means = iter(range(1, 9))

    def call(game="pong", method=1, **protocol):
        measure = lambda: {"episodes": 40, "mean": float(next(means)), "standard_error": 0.1}  # noqa: E731
        return remembered(game, Atari(**protocol), method, measure)["mean"]

    return call


def test_a_score_is_measured_once_for_each_game_protocol_and_method(score):
    for _ in range(2):
        assert [score(), score("boxing"), score(noops=3), score(method=2)] == [1, 2, 3, 4]


@pytest.mark.parametrize("damage", [b"", b"{}", b"\xff", b'{"episodes": 40, "mean": NaN, "standard_error": 0}'])
def test_a_damaged_entry_is_measured_again(score, damage):
    score()
    [entry] = Path("cache").rglob("*.json")
    entry.write_bytes(damage)
    assert [score(), score()] == [2, 2]


def test_a_cache_that_cannot_be_written_is_done_without(score):
    Path("cache").write_text("a file")
    assert [score(), score()] == [1, 2]
