"""Stepping a cohort's Gymnasium environments, one after another."""

import math
import struct
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from ablation.envs.gym.codec import Codec, info_number
from ablation.envs.history import History
from ablation.envs.interface import Generators, Saved, Step, by_run, draw_seeds

Factory = Callable[[], gymnasium.Env[Any, Any]]

_OUTCOME = struct.Struct("<d??")


class _Copy:
    """One environment, with the history from which it can be brought back."""

    def __init__(self, factory: Factory, seed: int, keys: Sequence[str]):
        self._keys = keys
        self.reported = [math.nan] * len(keys)  # at the end of the latest episode
        self._factory, self.env = factory, factory()
        self._codec = Codec(self.env)
        spaces = self._codec.spaces
        self._history = History(seed, np.zeros(spaces.action_shape, np.int64 if spaces.discrete else np.float32))
        self._persistent = bool(self.env.metadata.get("persistent"))

    def reset(self) -> np.ndarray:
        self._observation = self._codec.observation(self.env.reset(seed=self._history.seed)[0])
        self._checksum = 0
        return self._observation

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, bool, bool]:
        """The observation to act on next, the one reached, the reward, and whether terminated or else truncated."""
        self._history.add(action.tobytes())
        return self._advance(action, may_reseed=not self._persistent)

    def save(self, copy: int) -> dict[str, np.ndarray]:
        return self._history.save(copy, self._shown())

    def restore(self, copy: int, saved: Saved) -> tuple[np.ndarray, bool]:
        """The observation, and whether the replay went astray."""
        checksum = self._history.restore(copy, saved)
        self.reset()
        for action in self._history.actions():
            self._advance(action, may_reseed=False)
        astray = self._shown() != checksum
        if astray:
            self._reseed()
        return self._observation, astray

    def _advance(self, action: np.ndarray, may_reseed: bool) -> tuple[np.ndarray, np.ndarray, float, bool, bool]:
        observation, reward, terminated, truncated, info = self.env.step(self._codec.action(action))
        reached = self._observation = self._codec.observation(observation)
        reward, terminated, truncated = float(reward), bool(terminated), bool(truncated and not terminated)
        # Over every step, since the last observation alone may agree by chance.
        self._checksum = zlib.crc32(_OUTCOME.pack(reward, terminated, truncated), self._shown())
        if terminated or truncated:
            self.reported = [info_number(info, key) for key in self._keys]
            if may_reseed and self._history.is_long:
                self._reseed()
            else:
                self._observation = self._codec.observation(self.env.reset()[0])
        return self._observation, reached, reward, terminated, truncated

    def _shown(self) -> int:
        return zlib.crc32(self._observation.tobytes(), self._checksum)

    def _reseed(self) -> None:
        """In a new object: what `reset(seed=...)` gives depends on earlier episodes in Box2D and MinAtar."""
        self.env.close()
        self.env = self._factory()
        self._history.restart()
        self.reset()


class GymEnvs:
    time_limit = None

    def __init__(
        self, factory: Factory, generators: Generators, num_envs: int, device: torch.device, info: Sequence[str] = ()
    ):
        self._copies = [_Copy(factory, seed, info) for seed in draw_seeds(generators, num_envs)]
        self._runs, self._num_envs = len(generators), num_envs
        self._device, self._info = device, info

    def reset(self) -> Tensor:
        return self._tensor([copy.reset() for copy in self._copies])

    def step(self, actions: Tensor) -> Step:
        pairs = zip(self._copies, actions.flatten(0, 1).cpu().numpy(), strict=True)
        observations, last, rewards, ends, cuts = zip(*(copy.step(action) for copy, action in pairs), strict=True)
        over, cut = self._tensor(ends), self._tensor(cuts)
        cut_off = self._tensor(last) if any(cuts) else None
        info = self._tensor([copy.reported for copy in self._copies]) if self._info else None
        return Step(self._tensor(observations), self._tensor(rewards), over, cut, over | cut, cut_off, info)

    def save(self, run: int) -> Saved:
        own = self._copies[run * self._num_envs : (run + 1) * self._num_envs]
        return {name: value for index, copy in enumerate(own) for name, value in copy.save(index).items()}

    def restore(self, saved: Sequence[Saved]) -> tuple[Tensor, np.ndarray]:
        outcomes = [
            copy.restore(slot % self._num_envs, saved[slot // self._num_envs]) for slot, copy in enumerate(self._copies)
        ]
        observations, astray = zip(*outcomes, strict=True)
        return self._tensor(observations), np.reshape(astray, (self._runs, -1))

    def close(self) -> None:
        for copy in self._copies:
            copy.env.close()

    def _tensor(self, values: Any) -> Tensor:
        return by_run(np.array(values, order="C"), self._runs, self._device)
