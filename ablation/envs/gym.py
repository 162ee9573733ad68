"""Any Gymnasium environment with Box or Discrete spaces, one Python object per copy."""

import struct
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from ablation.envs.history import History
from ablation.envs.interface import Generators, Saved, Spaces, Step, by_run, draw_seeds
from ablation.errors import InputError

Factory = Callable[[], gymnasium.Env[Any, Any]]

_OUTCOME = struct.Struct("<d??")


class Codec:
    """Translates between one environment's spaces and the trainer's."""

    def __init__(self, env: gymnasium.Env[Any, Any]):
        self._observed = observed = _supported("observation", env.observation_space)
        self._acted = acted = _supported("action", env.action_space)
        self._pixels = (
            isinstance(observed, Box)
            and observed.dtype == np.uint8
            and len(observed.shape) >= 2
            and bool((observed.high == 255).all())
        )
        example = observed.low if isinstance(observed, Box) else observed.start
        with np.errstate(over="ignore"):
            shape = self.observation(example).shape
        if isinstance(acted, Discrete):
            self.spaces = Spaces(shape, int(acted.n), pixels=self._pixels)
        else:
            bounds = tuple(acted.low.ravel().tolist()), tuple(acted.high.ravel().tolist())
            self.spaces = Spaces(shape, acted.low.size, bounds, self._pixels)

    def observation(self, value: Any) -> np.ndarray:
        """A copy, since an environment may write its next observation into the same array."""
        if isinstance(self._observed, Discrete):
            one_hot = np.zeros(self._observed.n, np.float32)
            one_hot[int(value - self._observed.start)] = 1
            return one_hot
        array = np.array(value, np.uint8 if self._pixels else np.float32).reshape(self._observed.shape)
        if array.ndim == 3:
            # Gymnasium does not say which axis holds the channels; it is the shorter end.
            return np.moveaxis(array, 0, -1) if array.shape[0] < array.shape[-1] else array
        if self._pixels and array.ndim == 4:  # a stack of colour frames
            return np.concatenate(list(array), -1)
        return array[..., None] if self._pixels and array.ndim == 2 else array.ravel()

    def action(self, value: np.ndarray) -> Any:
        if isinstance(self._acted, Discrete):
            return int(value + self._acted.start)
        # A diverged run acts until its cohort ends, and a simulator may not survive a NaN.
        vector = np.nan_to_num(value, posinf=0, neginf=0).reshape(self._acted.shape)
        if not np.issubdtype(self._acted.low.dtype, np.floating):
            vector = np.rint(vector)
        return np.clip(vector, self._acted.low, self._acted.high).astype(self._acted.dtype)


def _supported(role: str, space: gymnasium.Space[Any]) -> Box | Discrete[Any]:
    if isinstance(space, Box | Discrete):
        return space
    mend = "gymnasium.wrappers.FlattenObservation" if role == "observation" else "a gymnasium.ActionWrapper"
    raise InputError(
        f"its {role} space is {type(space).__name__}, and only Box and Discrete are supported; "
        f'apply {mend} in a function of yours, and name that as "file.py:function"'
    )


class _Copy:
    """One environment, with the history from which it can be brought back."""

    def __init__(self, factory: Factory, seed: int):
        self._factory, self.env = factory, factory()
        self._codec = Codec(self.env)
        spaces = self._codec.spaces
        self._history = History(
            seed, np.zeros((), np.int64) if spaces.discrete else np.zeros(spaces.actions, np.float32)
        )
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
        observation, reward, terminated, truncated, _ = self.env.step(self._codec.action(action))
        reached = self._observation = self._codec.observation(observation)
        reward, terminated, truncated = float(reward), bool(terminated), bool(truncated and not terminated)
        # Over every step, since the last observation alone may agree by chance.
        self._checksum = zlib.crc32(_OUTCOME.pack(reward, terminated, truncated), self._shown())
        if terminated or truncated:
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

    def __init__(self, factory: Factory, generators: Generators, num_envs: int, device: torch.device):
        self._copies = [_Copy(factory, seed) for seed in draw_seeds(generators, num_envs)]
        self._runs, self._num_envs = len(generators), num_envs
        self._device = device

    def reset(self) -> Tensor:
        return self._tensor([copy.reset() for copy in self._copies])

    def step(self, actions: Tensor) -> Step:
        pairs = zip(self._copies, actions.flatten(0, 1).cpu().numpy(), strict=True)
        observations, last, rewards, ends, cuts = zip(*(copy.step(action) for copy, action in pairs), strict=True)
        over, cut = self._tensor(ends), self._tensor(cuts)
        cut_off = self._tensor(last) if any(cuts) else None
        return Step(self._tensor(observations), self._tensor(rewards), over, cut, over | cut, cut_off)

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
