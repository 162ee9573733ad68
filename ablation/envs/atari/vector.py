"""ALE games through ale-py's own vector environment."""

import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ale_py import Action, ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode
from torch import Tensor

from ablation.envs.history import History
from ablation.envs.interface import Generators, Saved, Spaces, Step, by_run, draw_seeds
from ablation.study.atari import Atari

INFO = ("episode_frame_number",)  # at a game's end, `lives` is already the next game's
_SIDE = 84
_SCREEN = 210, 160


def emulators(game: str, protocol: Atari, count: int, threads: int, *, colour: bool = False) -> AtariVectorEnv:
    """With `colour`, the same games are shown as single frames of the whole screen."""
    height, width = _SCREEN if colour else (_SIDE, _SIDE)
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
        img_height=height,
        img_width=width,
        grayscale=not colour,
        stack_num=1 if colour else protocol.frame_stack,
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
    actions = len(Action.__members__) if protocol.full_action_space else _own_actions(game)
    return Spaces((_SIDE, _SIDE, protocol.frame_stack), actions, pixels=True)


@functools.cache
def _own_actions(game: str) -> int:
    actions = emulators(game, Atari(), 1, 1).single_action_space
    assert isinstance(actions, Discrete)
    return int(actions.n)


class AtariEnvs:
    time_limit = None

    def __init__(
        self,
        game: str,
        protocol: Atari,
        generators: Generators,
        num_envs: int,
        device: torch.device,
        threads: int,
        info: Sequence[str] = (),
    ):
        self._histories = [History(seed, np.zeros((), np.uint8)) for seed in draw_seeds(generators, num_envs)]
        self._emulators = emulators(game, protocol, len(self._histories), threads)
        self._life_loss = protocol.life_loss
        self._runs, self._num_envs = len(generators), num_envs
        self._device, self._info = device, info

    def reset(self) -> Tensor:
        self._note(*self._emulators.reset(seed=np.array([history.seed for history in self._histories])))
        return self._observations(self._frames)

    def step(self, actions: Tensor) -> Step:
        indices = actions.flatten().cpu().numpy()
        frames, rewards, over, timed_out, info = self._step(indices)
        finished = over | timed_out
        # After a finish, `lives` is already the next game's.
        lost_life = (info["lives"] < self._lives) & ~finished
        began = self._began
        self._note(frames, info)
        lengths = np.repeat((self._began - began)[:, None].astype(np.float64), len(self._info), 1)
        for history, index in zip(self._histories, indices.tolist(), strict=True):
            history.add((index,))
        terminated = over | lost_life if self._life_loss else over
        truncated = timed_out & ~terminated
        cut_off = None
        if truncated.any():
            # The other rows of final_obs are uninitialized memory.
            cut_off = self._observations(np.where(truncated[:, None, None, None], info["final_obs"], frames))
        if finished.any():
            self._reseed(finished & np.array([history.is_long for history in self._histories]))
        return Step(
            self._observations(self._frames),
            self._tensor(rewards.astype(np.float64)),
            self._tensor(terminated),
            self._tensor(truncated),
            self._tensor(finished),
            cut_off,
            self._tensor(lengths) if self._info else None,
        )

    def save(self, run: int) -> Saved:
        saved: dict[str, np.ndarray] = {}
        for copy in range(self._num_envs):
            slot = run * self._num_envs + copy
            saved |= self._histories[slot].save(copy, self._checksum(slot))
        return saved

    def restore(self, saved: Sequence[Saved]) -> tuple[Tensor, np.ndarray]:
        checksums = [
            history.restore(slot % self._num_envs, saved[slot // self._num_envs])
            for slot, history in enumerate(self._histories)
        ]
        self._replay([history.actions() for history in self._histories])
        astray = np.array([checksum != self._checksum(slot) for slot, checksum in enumerate(checksums)])
        self._reseed(astray)
        return self._observations(self._frames), astray.reshape(self._runs, -1)

    def close(self) -> None:
        self._emulators.close()

    def _replay(self, actions: Sequence[np.ndarray]) -> None:
        """The emulators can only step together, so each idles until it has just the time for its own actions."""
        longest = max(map(len, actions))
        delays = np.array([longest - len(own) for own in actions])
        rows = np.stack([np.pad(own, (delay, 0)) for own, delay in zip(actions, delays, strict=True)], 1)
        self.reset()
        for time, row in enumerate(rows.astype(np.int64), 1):
            frames, *_, info = self._step(row)
            self._note(frames, info)
            self._seed(delays == time)

    def _step(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._emulators.action_space.contains(indices):
            raise ValueError("an action is out of range, which would hang the emulator")
        return self._emulators.step(indices)

    def _reseed(self, chosen: np.ndarray) -> None:
        for slot in np.flatnonzero(chosen):
            self._histories[slot].restart()
        self._seed(chosen)

    def _seed(self, chosen: np.ndarray) -> None:
        """Start a game from its history's seed in each chosen slot. The others are left as they are."""
        if chosen.any():
            seeds = np.array([self._histories[slot].seed for slot in np.flatnonzero(chosen)])
            self._note(*self._emulators.reset(seed=seeds, options={"reset_mask": chosen}))

    def _note(self, frames: np.ndarray, info: dict[str, Any]) -> None:
        self._frames, self._lives = frames, info["lives"]
        self._began = info["frame_number"] - info["episode_frame_number"]  # the frame at which each game did

    def _checksum(self, slot: int) -> int:
        return zlib.crc32(self._frames[slot].tobytes(), int(self._lives[slot]))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return by_run(array, self._runs, self._device)

    def _observations(self, frames: np.ndarray) -> Tensor:
        """Stacked frames as the last axis: convolutions are much faster on channels-last memory."""
        return torch.stack(self._tensor(frames).unbind(2), -1)
