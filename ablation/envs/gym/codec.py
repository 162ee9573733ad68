"""Translating between a Gymnasium environment's values and the trainer's."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from ablation.envs.spaces import Spaces
from ablation.errors import InputError

Leaf = Box | Discrete[Any] | MultiDiscrete | MultiBinary
_LEAVES = Box, Discrete, MultiDiscrete, MultiBinary
_OWN_FUNCTION = 'in a function of yours, and name that as "file.py:function"'


class Codec:
    """For one environment's spaces."""

    def __init__(self, env: gymnasium.Env[Any, Any]):
        self._parts = [_Part(path, space) for path, space in _leaves(_space(env, "observation_space"))]
        if not self._parts:
            raise InputError("its observation space is empty")
        self._whole = None if self._parts[0].path else self._parts[0]  # the usual case, spared the joining
        self._acted = acted = _action_space(_space(env, "action_space"))
        with np.errstate(over="ignore"):
            shape = self._join([part.array(part.example) for part in self._parts]).shape
        pixels = len(self._parts) == 1 and self._parts[0].pixels
        if isinstance(acted, Discrete):
            self.spaces = Spaces(shape, int(acted.n), pixels=pixels)
        elif isinstance(acted, Box):
            bounds = tuple(acted.low.ravel().tolist()), tuple(acted.high.ravel().tolist())
            self.spaces = Spaces(shape, acted.low.size, bounds, pixels)
        else:
            choices = tuple(acted.nvec.ravel().tolist())
            self.spaces = Spaces(shape, sum(choices), pixels=pixels, choices=choices)

    def observation(self, value: Any) -> np.ndarray:
        """A copy, since an environment may write its next observation into the same array."""
        if self._whole:
            return self._whole.array(value)
        return self._join([part.array(reduce(getitem, part.path, value)) for part in self._parts])

    def action(self, value: np.ndarray) -> Any:
        if isinstance(self._acted, Discrete):
            return int(value) + int(self._acted.start)
        if isinstance(self._acted, MultiDiscrete):
            return (value.reshape(self._acted.shape) + self._acted.start).astype(self._acted.dtype)
        # A diverged run acts until its cohort ends, and a simulator may not survive a NaN.
        vector = np.nan_to_num(value, posinf=0, neginf=0).reshape(self._acted.shape)
        if not np.issubdtype(self._acted.low.dtype, np.floating):
            vector = np.rint(vector)
        return np.clip(vector, self._acted.low, self._acted.high).astype(self._acted.dtype)

    def _join(self, arrays: list[np.ndarray]) -> np.ndarray:
        """A part that stands alone keeps its shape, so that an image in a Dict is still an image."""
        if len(arrays) == 1:
            return arrays[0]
        return np.concatenate([x.ravel() / np.float32(255) if x.dtype == np.uint8 else x.ravel() for x in arrays])


class _Part:
    """The whole of an observation, or one entry of a Dict or Tuple."""

    def __init__(self, path: tuple[str | int, ...], space: Leaf):
        self.path, self._space = path, space
        self.pixels = (
            isinstance(space, Box)
            and space.dtype == np.uint8
            and len(space.shape) >= 2
            and bool((space.high == 255).all())
        )
        self.example = space.start if isinstance(space, Discrete | MultiDiscrete) else np.zeros(space.shape)

    def array(self, value: Any) -> np.ndarray:
        space = self._space
        if isinstance(space, Discrete):
            return _one_hot(int(value) - int(space.start), int(space.n))
        if isinstance(space, MultiDiscrete):
            indices = (np.reshape(value, space.shape) - space.start).ravel()
            return np.concatenate([_one_hot(int(i), int(n)) for i, n in zip(indices, space.nvec.flat, strict=True)])
        array = np.array(value, np.uint8 if self.pixels else np.float32).reshape(space.shape)
        if array.ndim == 3:
            # Gymnasium does not say which axis holds the channels; it is the shorter end.
            return np.moveaxis(array, 0, -1) if array.shape[0] < array.shape[-1] else array
        if self.pixels and array.ndim == 4:  # a stack of colour frames
            return np.concatenate(list(array), -1)
        return array[..., None] if self.pixels and array.ndim == 2 else array.ravel()


def _one_hot(index: int, size: int) -> np.ndarray:
    if not 0 <= index < size:  # a negative index would pass for another value
        raise ValueError("a discrete observation lies outside its space")
    one_hot = np.zeros(size, np.float32)
    one_hot[index] = 1
    return one_hot


def _space(env: gymnasium.Env[Any, Any], name: str) -> Space[Any]:
    space = getattr(env, name, None)
    if not isinstance(space, Space):
        found = "missing" if space is None else f"a {type(space).__module__}.{type(space).__name__}"
        raise InputError(f"its {name} is {found}; set it to one of gymnasium.spaces")
    return space


def _leaves(space: Space[Any], path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Leaf]]:
    if isinstance(space, Dict | Tuple):
        for key, inner in space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from _leaves(inner, (*path, key))
    elif isinstance(space, _LEAVES):
        yield path, space
    else:
        where = "".join(f"[{key!r}]" for key in path)
        mend = "drop it with gymnasium.wrappers.FilterObservation" if path else "apply a gymnasium.ObservationWrapper"
        raise InputError(
            f"its observation{where} is of the space {type(space).__name__}, and only Box, Discrete, MultiDiscrete, "
            f"MultiBinary and a Dict or Tuple of these are supported; {mend} {_OWN_FUNCTION}"
        )


def _action_space(space: Space[Any]) -> Box | Discrete[Any] | MultiDiscrete:
    if isinstance(space, MultiBinary):
        return MultiDiscrete(np.full(space.shape, 2), "int8")
    if isinstance(space, Box | Discrete | MultiDiscrete):
        return space
    raise InputError(
        f"its action space is {type(space).__name__}, and only Box, Discrete, MultiDiscrete and MultiBinary are "
        f"supported; apply a gymnasium.ActionWrapper {_OWN_FUNCTION}"
    )
