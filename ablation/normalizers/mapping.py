"""`torch.vmap` over the run axis, without most of its cost per call.

It spends about 0.2 ms on general nested arguments, more than most normalizers take. Ours are tensors and dicts of
them, so this enters the same machinery directly. That is private, so `torch.vmap` stands in if it has moved.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

try:
    from torch._C._functorch import _add_batch_dim, _remove_batch_dim
    from torch._functorch.vmap import vmap_increment_nesting

    DIRECT = True
except ImportError:
    DIRECT = False


def map_runs(function: Callable[..., Any], x: Tensor, *others: Any) -> Any:
    """`function` of each run's row of `x` and of `others`, which like its result are tensors or dicts of them."""
    if not DIRECT:
        return torch.vmap(function)(x, *others)
    _prepare()
    runs = len(x)
    with vmap_increment_nesting(runs, "error") as level:
        result = function(*(_each(argument, _add_batch_dim, 0, level) for argument in (x, *others)))
        return _each(result, _remove_batch_dim, level, runs, 0)


@functools.cache
def _prepare() -> None:
    """The first `torch.vmap` of a process registers rules that some operations need."""
    torch.vmap(torch.neg)(torch.zeros(1))


def _each(value: Any, function: Callable[..., Tensor], *arguments: int) -> Any:
    if isinstance(value, Tensor):
        return function(value, *arguments)
    if not isinstance(value, dict):
        raise ValueError(f"a normalizer must return tensors, and this one gave {type(value).__name__}")
    return {name: _each(each, function, *arguments) for name, each in value.items()}
