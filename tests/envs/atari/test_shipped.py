import json
from pathlib import Path

import pytest

import ablation
from ablation.envs.atari import shipped
from ablation.envs.atari.shipped import SCORES, shipped_score
from ablation.envs.atari.vector import atari_spaces
from ablation.envs.lookup import AtariSource
from ablation.launch.scheduling.retries import RandomPolicy
from ablation.study.atari import Atari
from ablation.training import random_policy
from benchmarks import random_scores
from tests.studies import ROOT, write_study

pytestmark = pytest.mark.skipif(shipped.version("ale-py") != shipped.ALE_PY, reason="another ale-py measures its own")

# The score and length of each emulator's first game. If these change, so have the scores: measure them again.
OPENINGS = {
    ("gravitar", "ale-py"): [(0, 567), (100, 629), (0, 629), (0, 617)],
    ("pacman", "ale-py"): [(15, 426), (14, 408), (6, 278), (14, 412)],
    ("pong", "cleanrl"): [(-20, 893), (-21, 920), (-20, 898), (-20, 929)],
}


@pytest.mark.slow
def test_pongs_score_is_what_measuring_it_again_gives(monkeypatch):
    monkeypatch.setattr(random_scores, "SCORES", {("pong", Atari()): SCORES["pong", Atari()]})
    assert random_scores.main([]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("game", "protocol"), [key for key in SCORES if key != ("pong", Atari())])
def test_the_dearer_measurements_begin_as_they_did_with_any_frame_stack(game, protocol, monkeypatch):
    monkeypatch.setitem(random_policy._ROUND, AtariSource, (4, 1))
    monkeypatch.setattr(random_policy, "_MOST_ROUNDS", 1)
    protocol = protocol.model_copy(update={"frame_stack": 1})
    episodes, _ = random_policy.random_episodes(AtariSource(atari_spaces(game, protocol), game, protocol))
    assert [(episode.score, episode.length) for episode in episodes] == OPENINGS[game, protocol.wrappers]


@pytest.mark.parametrize("name", ["Gravitar", "Pacman"])
def test_the_scores_are_those_that_the_published_study_measured(name):
    pack = json.loads((ROOT / f"results/published/paper-100k/ALE-{name}-v5.a2c/pack.json").read_text())
    score = shipped_score(name.lower(), Atari())
    assert pack["random"][f"ALE/{name}-v5"] == [score["mean"], score["standard_error"]]


def test_a_score_serves_only_its_own_game_protocol_and_version(monkeypatch):
    monkeypatch.setattr(random_policy, "measured_score", lambda _: {"mean": None})

    def mean(game="pacman", **protocol):
        return random_policy.random_score(AtariSource(None, game, Atari(**protocol)))["mean"]

    assert mean() == mean(frame_stack=1, sticky_actions=0.25) == 16.25
    assert [mean("boxing"), mean(noops=1), mean(wrappers="cleanrl")] == [None] * 3
    monkeypatch.setattr(shipped, "ALE_PY", "0.0")
    assert mean() is None


@pytest.mark.slow
def test_a_launch_writes_a_shipped_score_without_a_job(monkeypatch):
    monkeypatch.delattr(RandomPolicy, "perform")
    study = write_study(envs=["ALE/Pacman-v5"], algos=["a2c"], seeds=1, steps=10, train={"num_envs": 1, "rollout": 5})
    ablation.run(study, out="out", jobs=1, report=False)
    score = json.loads(Path("out/ALE_Pacman-v5/random.json").read_text())
    assert score.items() >= SCORES["pacman", Atari()].items()
