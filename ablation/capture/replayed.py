"""A function that runs from a recording, once that has been checked against it."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ablation.capture.recorders import Recorder

Result = TypeVar("Result")
Slot = tuple[object, str]  # an attribute that holds tensors, and is given new ones as training goes on

WARM_UP = 2  # eager calls, in which states take their lasting shapes, and libraries choose kernels and workspaces


class Replayed(Generic[Result]):
    """A function of tensors that is replayed from a recording, once that has given the very bits of an eager call.

    A recording reads and writes fixed addresses. So arguments and the tensors in `slots` are copied in, and results
    and the slots' new tensors are copied out. `buffers` are what the function changes in place.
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
        self._signature: object = None  # of the calls that may be replayed
        self._launch: Callable[[], None] | None = None

    def __call__(self, *arguments: Any) -> Result:
        self._calls += 1
        given, structure = tree_flatten((arguments, self._state()))
        signature = structure, [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in given]
        if signature != self._signature:  # the last rollout may be shorter than the recorded one
            if self._calls == WARM_UP:
                self._inputs, self._signature = _copy(given), signature
            return self._function(*arguments)
        if self._launch is None:
            return self._record_and_check(arguments, _copy(given), tree_unflatten(self._inputs, structure))
        _fill(self._inputs, given)
        self._launch()
        result: Result
        result, state = tree_unflatten([_clone(x) for x in self._outputs], self._output_structure)
        self._bind(state)
        return result

    def _record_and_check(self, arguments: tuple[Any, ...], given: list[Any], earlier: tuple[Any, Any]) -> Result:
        """Train on eagerly, and then see whether a recording of an earlier call would have done the same."""
        before = _copy(self._buffers)
        result = self._function(*arguments)
        state, after = self._state(), _copy(self._buffers)
        try:
            self._bind(earlier[1])
            outputs, launch = self._record(lambda: (self._function(*earlier[0]), self._state()))
            _fill([*self._inputs, *self._buffers], [*given, *before])
            launch()
            if not _identical((*outputs, self._buffers), (result, state, after)):
                raise RuntimeError("its first replay differed from the eager result")
            self._launch, (self._outputs, self._output_structure) = launch, tree_flatten(outputs)
        except Exception as error:
            reason = str(error.__context__ or error).partition("\n")[0]  # ending a broken CUDA capture raises too
            warnings.warn(f"{self._name} could not be recorded, and so runs more slowly: {reason}", stacklevel=1)
            self._inputs, self._signature = [], None
        self._bind(state)
        _fill(self._buffers, after)
        return result

    def _state(self) -> list[Any]:
        return [getattr(owner, name) for owner, name in self._slots]

    def _bind(self, state: Sequence[Any]) -> None:
        for (owner, name), value in zip(self._slots, state, strict=True):
            setattr(owner, name, value)


def _clone(x: Any) -> Any:
    return x.clone() if isinstance(x, Tensor) else x


def _copy(values: Iterable[Any]) -> list[Any]:
    return [_clone(x) for x in values]


def _fill(fixed: Iterable[Any], values: Iterable[Any]) -> None:
    for x, value in zip(fixed, values, strict=True):
        if isinstance(x, Tensor):
            x.copy_(value)


def _identical(first: Any, second: Any) -> bool:
    """A diverged run's NaNs count as equal."""
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    return all(bool(((a == b) | (a.isnan() & b.isnan())).all()) for a, b in pairs if isinstance(a, Tensor))
