"""CUDA graphs: a function's kernels, recorded once and then launched in a single call."""

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

Result = TypeVar("Result")
Slot = tuple[object, str]  # an attribute that holds tensors, and is given new ones as training goes on
Recorder = Callable[[Callable[[], Any]], tuple[Any, Callable[[], None]]]
"""Records a function without arguments. Gives its result, and a call that fills the same tensors again."""

_WARM_UP = 2  # eager calls, in which libraries choose kernels and allocate their workspaces


def recorder_for(device: torch.device) -> Recorder | None:
    if device.type != "cuda" or os.environ.get("ABLATE_CUDA_GRAPHS") == "0":
        return None

    def record(function: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
        # The outer context gives the stream back even if the capture fails, which the graph's own does not.
        with torch.cuda.device(device), torch.cuda.stream(_capture_stream(device)):
            graph = torch.cuda.CUDAGraph()
            # Other threads, such as a Dask worker's, may go on calling CUDA.
            with torch.cuda.graph(graph, stream=_capture_stream(device), capture_error_mode="thread_local"):
                result = function()
        return result, graph.replay

    return record


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for every stream that it has met."""
    return torch.cuda.Stream(device)


class Graphed(Generic[Result]):
    """A function of tensors that is replayed from a graph, once that has given the very bits of an eager call.

    A graph reads and writes fixed addresses. So arguments and the tensors in `slots` are copied in, and results and
    the slots' new tensors are copied out. `buffers` are what the function changes in place.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Result],
        record: Recorder,
        slots: Sequence[Slot] = (),
        buffers: Sequence[Tensor] = (),
    ):
        self._name, self._function, self._record = name, function, record
        self._slots, self._buffers = slots, buffers
        self._calls = 0
        self._launch: Callable[[], None] | None = None

    def __call__(self, *arguments: Any) -> Result:
        self._calls += 1
        if self._calls == _WARM_UP + 1:
            return self._capture(arguments)
        # The last rollout may be shorter than the recorded one.
        if self._launch is None or _signature(given := (arguments, self._state())) != self._signature:
            return self._function(*arguments)
        for fixed, value in zip(_tensors(self._inputs), _tensors(given), strict=True):
            fixed.copy_(value)
        self._launch()
        result: Result
        result, state = _copy(self._outputs)
        self._bind(state)
        return result

    def _capture(self, arguments: tuple[Any, ...]) -> Result:
        """Train on eagerly, and then see whether a graph would have done the same."""
        self._inputs, before = _copy((arguments, self._state())), _copy(self._buffers)
        self._signature = _signature(self._inputs)
        result = self._function(*arguments)
        state, after = self._state(), _copy(self._buffers)
        try:
            self._bind(tree_unflatten(*tree_flatten(self._inputs[1])))  # the same tensors, in dicts of their own
            self._outputs, launch = self._record(lambda: (self._function(*self._inputs[0]), self._state()))
            self._fill_buffers(before)
            launch()
            if not _identical((*self._outputs, self._buffers), (result, state, after)):
                raise RuntimeError("its first replay differed from the eager result")
            self._launch = launch
        except Exception as error:
            reason = str(error.__context__ or error).partition("\n")[0]  # ending a broken capture raises too
            warnings.warn(f"{self._name} runs without a CUDA graph, and so more slowly: {reason}", stacklevel=1)
            self._inputs = self._outputs = None
        self._bind(state)
        self._fill_buffers(after)
        return result

    def _state(self) -> list[Any]:
        return [getattr(owner, name) for owner, name in self._slots]

    def _bind(self, state: Sequence[Any]) -> None:
        for (owner, name), value in zip(self._slots, state, strict=True):
            setattr(owner, name, value)

    def _fill_buffers(self, values: Sequence[Tensor]) -> None:
        for buffer, value in zip(self._buffers, values, strict=True):
            buffer.copy_(value)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _copy(tree: Any) -> Any:
    return tree_map_only(Tensor, Tensor.clone, tree)


def _signature(tree: Any) -> Any:
    leaves, structure = tree_flatten(tree)
    return structure, [(leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves]


def _identical(first: Any, second: Any) -> bool:
    """A diverged run's NaNs count as equal."""
    pairs = zip(_tensors(first), _tensors(second), strict=True)
    return all(bool(((a == b) | (a.isnan() & b.isnan())).all()) for a, b in pairs)
