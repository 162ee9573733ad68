"""A copy's own stand-ins for the global random generators, which would otherwise tie it to its neighbours."""

import random
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.random import mtrand


class _Global(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    seeded: Callable[[int], Any]  # a new state


def _numpy() -> _Global:
    return _Global(mtrand.get_bit_generator, mtrand.set_bit_generator, np.random.MT19937)


def _python() -> _Global:
    return _Global(random.getstate, random.setstate, lambda seed: random.Random(seed).getstate())


def _torch() -> _Global:
    import torch  # here, since a trial's process does without it if the environment does

    return _Global(torch.get_rng_state, torch.set_rng_state, lambda x: torch.Generator().manual_seed(x).get_state())


_GLOBALS = {"numpy": _numpy, "python": _python, "torch": _torch}
ALL = tuple(_GLOBALS)
# Swapping NumPy's costs next to nothing, so that even an environment that seldom draws from it is covered.
ALWAYS = ("numpy",)


class OwnGenerators:
    """Within `with`, the named global generators go on from where this copy left them."""

    def __init__(self, names: Collection[str], seed: int):
        self._globals = [_GLOBALS[name]() for name in names]
        self._states = [each.seeded(seed) for each in self._globals]

    def _swap(self, *_: object) -> None:
        for index, each in enumerate(self._globals):
            theirs = each.get()
            each.set(self._states[index])
            self._states[index] = theirs

    __enter__ = __exit__ = _swap


def positions() -> dict[str, object]:
    """Where the generators stand that are swapped only if an environment is seen to move them."""
    torch = sys.modules.get("torch")
    return {"python": random.getstate()} | ({"torch": torch.get_rng_state().tolist()} if torch else {})
