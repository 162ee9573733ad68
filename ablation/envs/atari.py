"""ALE games through ale-py's own vector environment."""

import numpy as np
import torch
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode
from torch import Tensor

from ablation.envs.interface import Generators, Spaces, Step, by_run, draw_seeds
from ablation.study.settings import Atari

_SIDE = 84


def _emulators(game: str, protocol: Atari, count: int, threads: int) -> AtariVectorEnv:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    # Every option is spelt out: the class's defaults clip rewards, and differ from the ALE/*-v5 ids.
    return AtariVectorEnv(
        game,
        count,
        num_threads=min(threads, count),
        autoreset_mode=AutoresetMode.SAME_STEP,
        max_num_frames_per_episode=protocol.max_frames,
        repeat_action_probability=protocol.sticky_actions,
        full_action_space=protocol.full_action_space,
        continuous=False,
        img_height=_SIDE,
        img_width=_SIDE,
        grayscale=True,
        stack_num=protocol.frame_stack,
        frameskip=protocol.frame_skip,
        maxpool=protocol.frame_skip > 1,
        noop_max=protocol.noops,
        use_fire_reset=protocol.fire_reset,
        reward_clipping=False,
        # The first would restart the game on a lost life, and the second hide where games really end.
        episodic_life=False,
        life_loss_info=False,
    )


def atari_spaces(game: str, protocol: Atari) -> Spaces:
    actions = _emulators(game, protocol, 1, 1).single_action_space
    assert isinstance(actions, Discrete)
    return Spaces((_SIDE, _SIDE, protocol.frame_stack), int(actions.n), pixels=True)


class AtariEnvs:
    def __init__(
        self,
        game: str,
        protocol: Atari,
        generators: Generators,
        num_envs: int,
        device: torch.device,
        threads: int,
    ):
        self._seeds = draw_seeds(generators, num_envs)
        self._emulators = _emulators(game, protocol, len(self._seeds), threads)
        self._life_loss = protocol.life_loss
        self._runs = len(generators)
        self._device = device

    def reset(self) -> Tensor:
        frames, info = self._emulators.reset(seed=self._seeds)
        self._lives = info["lives"]
        return self._observations(frames)

    def step(self, actions: Tensor) -> Step:
        indices = actions.flatten().cpu().numpy()
        if not self._emulators.action_space.contains(indices):
            raise ValueError("an action is out of range, which would hang the emulator")
        frames, rewards, over, timed_out, info = self._emulators.step(indices)
        finished = over | timed_out
        # After a finish, `lives` is already the next game's.
        lost_life = (info["lives"] < self._lives) & ~finished
        self._lives = info["lives"]
        terminated = over | lost_life if self._life_loss else over
        truncated = timed_out & ~terminated
        cut_off = None
        if truncated.any():
            # The other rows of final_obs are uninitialized memory.
            cut_off = self._observations(np.where(truncated[:, None, None, None], info["final_obs"], frames))
        return Step(
            self._observations(frames),
            self._tensor(rewards.astype(np.float64)),
            self._tensor(terminated),
            self._tensor(truncated),
            self._tensor(finished),
            cut_off,
        )

    def close(self) -> None:
        self._emulators.close()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return by_run(array, self._runs, self._device)

    def _observations(self, frames: np.ndarray) -> Tensor:
        """Stacked frames as the last axis: convolutions are much faster on channels-last memory."""
        return torch.stack(self._tensor(frames).unbind(2), -1)
