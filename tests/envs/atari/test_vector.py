"""These also pin the behaviour of ale-py that we rely on."""

import numpy as np
import pytest
import torch

from ablation.envs.atari.emulators import emulators
from ablation.envs.atari.vector import AtariEnvs, atari_spaces
from ablation.study.atari import Atari
from tests.studies import CPU

pytestmark = pytest.mark.slow


def play(steps, seeds=(0,), game="pacman", threads=1, **protocol):
    """The same random actions for every run."""
    envs = AtariEnvs(game, Atari(**protocol), [np.random.default_rng(seed) for seed in seeds], 1, CPU, threads)
    envs.reset()
    actions = np.random.default_rng(0).integers(4, size=steps)
    return [envs.step(torch.full((len(seeds), 1), action)) for action in actions]


def column(steps, name, run=0):
    return torch.stack([getattr(step, name)[run, 0] for step in steps])


def test_spaces_follow_the_protocol():
    assert atari_spaces("pacman", Atari()).observation_shape == (84, 84, 4)
    assert atari_spaces("pacman", Atari()).actions == 5
    wide = atari_spaces("pacman", Atari(frame_stack=1, full_action_space=True))
    assert (wide.observation_shape, wide.actions) == ((84, 84, 1), 18)


def test_colour_frames_show_the_same_game():
    games = [emulators("ms_pacman", Atari(), 1, 1, colour=colour) for colour in (False, True)]
    assert [game.reset(seed=np.array([3]))[0].shape for game in games] == [(1, 4, 84, 84), (1, 1, 210, 160, 3)]
    actions = np.random.default_rng(0).integers(4, size=(120, 1))
    grey, colour = ([game.step(action)[1].item() for action in actions] for game in games)
    assert grey == colour
    assert sum(grey) > 0


def test_rewards_are_not_clipped():
    assert column(play(150, game="ms_pacman"), "rewards").max() >= 10


def test_the_newest_frame_is_the_last_channel():
    frames = column(play(30), "observations")
    assert torch.equal(frames[1:, ..., :-1], frames[:-1, ..., 1:])
    assert not torch.equal(frames[-1], frames[0])


def test_a_trajectory_depends_on_its_seed_and_not_on_its_slot_or_the_threads():
    together = play(250, seeds=(5, 0), threads=2)
    assert torch.equal(column(together, "observations", run=1), column(play(250), "observations"))
    assert not torch.equal(column(together, "observations", run=0), column(together, "observations", run=1))


def test_without_sticky_actions_or_noops_nothing_is_random():
    together = play(250, seeds=(5, 0), sticky_actions=0)
    assert torch.equal(column(together, "observations", run=0), column(together, "observations", run=1))


def test_a_time_limit_gives_the_last_frames_and_restarts_in_the_same_step():
    free, limited = play(30), play(30, max_frames=80)
    end = int(column(limited, "truncated").nonzero()[0])
    assert end == 80 // 4 - 1
    assert not limited[end].terminated
    assert limited[end].finished
    # The emulator stops within the last step, so only the newest frame differs from the game that went on.
    assert torch.equal(limited[end].cut_off[..., :-1], free[end].observations[..., :-1])
    assert not torch.equal(limited[end].observations[..., :-1], free[end].observations[..., :-1])


def test_life_loss_ends_the_learners_episode_but_not_the_game():
    plain, lives = play(400, game="breakout"), play(400, game="breakout", life_loss=True)
    end = int(column(plain, "finished").nonzero()[0])
    assert torch.equal(column(lives, "observations"), column(plain, "observations"))
    assert torch.equal(column(lives, "finished"), column(plain, "finished"))
    assert column(plain, "terminated")[: end + 1].sum() == 1
    assert column(lives, "terminated")[: end + 1].sum() == 5


def test_an_action_out_of_range_raises_rather_than_hangs():
    envs = AtariEnvs("pacman", Atari(), [np.random.default_rng(0)], 1, CPU, 1)
    envs.reset()
    with pytest.raises(ValueError, match="out of range"):
        envs.step(torch.tensor([[5]]))


def test_a_game_reports_its_own_length_in_frames(monkeypatch):
    monkeypatch.setattr("ablation.envs.history.RESEED_AFTER", 250)
    envs = AtariEnvs("breakout", Atari(), [np.random.default_rng(0)], 1, CPU, 1, ["episode_frame_number"])
    envs.reset()
    steps = [envs.step(torch.tensor([[action]])) for action in np.random.default_rng(0).integers(4, size=600)]
    finished = column(steps, "finished")
    lengths = np.diff(finished.nonzero()[:, 0], prepend=-1)
    assert len(lengths) >= 2
    assert (column(steps, "info")[finished, 0] / 4).ceil().tolist() == lengths.tolist()
