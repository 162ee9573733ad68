"""Any Gymnasium environment with Box or Discrete spaces, one Python object per copy."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from ablation.envs.interface import Generators, Spaces, Step, by_run, draw_seeds
from ablation.errors import InputError

Factory = Callable[[], gymnasium.Env[Any, Any]]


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


class GymEnvs:
    def __init__(self, factory: Factory, generators: Generators, num_envs: int, device: torch.device):
        self._seeds = draw_seeds(generators, num_envs)
        self._envs = [factory() for _ in self._seeds]
        self._codec = Codec(self._envs[0])
        self._runs = len(generators)
        self._device = device

    def reset(self) -> Tensor:
        starts = [env.reset(seed=int(seed))[0] for env, seed in zip(self._envs, self._seeds, strict=True)]
        return self._tensor([self._codec.observation(start) for start in starts])

    def step(self, actions: Tensor) -> Step:
        rows = []
        for env, action in zip(self._envs, actions.flatten(0, 1).cpu().numpy(), strict=True):
            observation, reward, terminated, truncated, _ = env.step(self._codec.action(action))
            reached = following = self._codec.observation(observation)
            if terminated or truncated:
                following = self._codec.observation(env.reset()[0])
            rows.append((following, reached, float(reward), bool(terminated), bool(truncated and not terminated)))
        observations, last, rewards, ends, cuts = zip(*rows, strict=True)
        over, cut = self._tensor(ends), self._tensor(cuts)
        cut_off = self._tensor(last) if any(cuts) else None
        return Step(self._tensor(observations), self._tensor(rewards), over, cut, over | cut, cut_off)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _tensor(self, values: Any) -> Tensor:
        return by_run(np.array(values, order="C"), self._runs, self._device)
