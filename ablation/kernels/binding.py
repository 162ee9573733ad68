"""A C function as a `torch.library` operator, which a recording can see. The C trusts what is checked here."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ablation.kernels import library

_NAMESPACE = torch.library.Library("ablate", "DEF")
_CODES = {"int": "q", "bool": "q", "float": "d"}

OPERATORS: dict[Any, "Operator"] = {}  # by their overload in `torch.ops.ablate`


class _Operand(NamedTuple):
    name: str
    dtype: torch.dtype
    axes: list[str]
    optional: bool


class _Plan(NamedTuple):
    """All of a call but its addresses."""

    shapes: list[tuple[int, ...]]  # of the results
    words: list[int]  # for each tensor, room for its address, and its first stride
    tail: bytes  # the sizes and numbers


class Operator:
    """Its arguments are `reads`, `changes` and `numbers`, in that order, and it returns `makes`.

    A tensor is described by its type and axes, as in "float32 runs samples", with a "?" if it may be None. Axes of one
    name must be of one size, as must a number of that name. `check` is given every size and number, and says whether
    the function can take them. The C function gets one struct: see vectors.h.
    """

    def __init__(
        self,
        name: str,
        *,
        reads: Mapping[str, str],
        changes: Mapping[str, str] | None = None,
        makes: Mapping[str, str] | None = None,
        numbers: Mapping[str, str] | None = None,
        check: Callable[..., bool] = lambda **_: True,
    ):
        self._name, self._numbers, self._check = name, numbers or {}, check
        self._reads, changed, self._makes = map(_operands, (reads, changes or {}, makes or {}))
        self._given = self._reads + changed
        self._axes = list(dict.fromkeys(axis for each in self._given + self._makes for axis in each.axes))
        self._plan = lru_cache(256)(self._make_plan)
        self._pack = struct.Struct(f"{2 * len(self._given + self._makes)}q").pack
        parameters = [
            *(f"Tensor{'?' * each.optional} {each.name}" for each in self._reads),
            *(f"Tensor({chr(97 + place)}!) {each.name}" for place, each in enumerate(changed)),
            *(f"{kind} {number}" for number, kind in self._numbers.items()),
        ]
        _NAMESPACE.define(f"{name}({', '.join(parameters)}) -> ({', '.join(['Tensor'] * len(self._makes))})")
        _NAMESPACE.impl(name, self._run, "CPU")
        self._overload = getattr(torch.ops.ablate, name).default
        OPERATORS[self._overload] = self

    def __call__(self, *arguments: Any) -> Any:
        """What it only reads may have any strides. No gradient flows through it."""
        count = len(self._reads)
        return self._overload(*map(_readable, arguments[:count]), *arguments[count:])

    def bind(self, arguments: Sequence[Any], results: Sequence[Tensor]) -> Callable[[], None]:
        """A call that is checked once, and then works on these very tensors."""
        plan = self._plan_for(arguments)
        wanted = [(shape, each.dtype, True) for shape, each in zip(plan.shapes, self._makes, strict=True)]
        if [(x.shape, x.dtype, x.is_cpu and x.is_contiguous()) for x in results] != wanted:
            raise ValueError(f"ablate::{self._name} cannot write its results into these tensors")
        return self._bound(plan, [*arguments[: len(self._given)], *results])

    def _run(self, *arguments: Any) -> Any:
        plan = self._plan_for(arguments)
        results = [torch.empty(shape, dtype=each.dtype) for shape, each in zip(plan.shapes, self._makes, strict=True)]
        self._bound(plan, [*arguments[: len(self._given)], *results])()
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _bound(self, plan: _Plan, tensors: Sequence[Tensor | None]) -> Callable[[], None]:
        if (functions := library.load()) is None:
            raise RuntimeError(f"ablate::{self._name} needs the CPU kernel, which this machine does not have")
        words = plan.words.copy()
        words[::2] = [0 if x is None else x.data_ptr() for x in tensors]
        return partial(_call, getattr(functions, self._name), self._pack(*words) + plan.tail, tensors)

    def _plan_for(self, arguments: Sequence[Any]) -> _Plan:
        count = len(self._given)
        forms = tuple([x if x is None else (x.dtype, x.is_cpu, x.shape, x.stride()) for x in arguments[:count]])
        return self._plan(forms, *[tuple(x) if isinstance(x, list) else x for x in arguments[count:]])

    def _make_plan(self, forms: Sequence[Any], *values: Any) -> _Plan:
        numbers = dict(zip(self._numbers, values, strict=True))
        sizes = {axis: numbers.pop(axis) for axis in self._axes if axis in numbers}
        sizes |= {axis: int(axis) for axis in self._axes if axis.isdigit()}
        words = []
        for operand, form in zip(self._given, forms, strict=True):
            words += [0, 0 if form is None and operand.optional else self._stride(operand, form, sizes)]
        sizes = {axis: sizes.get(axis, 0) for axis in self._axes}
        absent = {each.name for each, form in zip(self._given, forms, strict=True) if form is None}
        if min(sizes.values()) < 0 or not self._check(**sizes, **numbers, absent=absent):
            raise ValueError(f"ablate::{self._name} cannot take {sizes | numbers}")
        shapes = [tuple(sizes[axis] for axis in each.axes) for each in self._makes]
        words += [word for shape in shapes for word in (0, torch.Size(shape[1:]).numel())]
        tail = struct.pack(f"{len(sizes)}q", *sizes.values())
        for name, value in numbers.items():
            code = _CODES.get(self._numbers[name])  # a list has its length before it
            tail += struct.pack(code, value) if code else struct.pack(f"{1 + len(value)}q", len(value), *value)
        return _Plan(shapes, words, tail)

    def _stride(self, operand: _Operand, form: Any, sizes: dict[str, int]) -> int:
        """Of its first axis. Its sizes are added to `sizes`."""
        dtype, is_cpu, shape, strides = form or (None, False, [], [])
        if not (
            (dtype, is_cpu, len(shape)) == (operand.dtype, True, len(operand.axes))
            and all(sizes.setdefault(axis, size) == size for axis, size in zip(operand.axes, shape, strict=True))
            and _has_whole_rows(shape, strides)
        ):
            wanted = ", ".join(f"{axis}={sizes[axis]}" if axis in sizes else axis for axis in operand.axes)
            raise ValueError(
                f"ablate::{self._name} needs {operand.name} on the CPU as {operand.dtype} [{wanted}], contiguous but "
                f"for its first axis, and got {dtype} {list(shape)} with strides {list(strides)}"
            )
        return int(strides[0])


def _call(function: Callable[[bytes], int], packed: bytes, _kept_alive: object) -> None:
    if function(packed):
        raise MemoryError("the CPU kernel could not allocate its scratch memory")


def _operands(described: Mapping[str, str]) -> list[_Operand]:
    words = {name: text.removesuffix("?").split() for name, text in described.items()}
    return [_Operand(name, getattr(torch, own[0]), own[1:], "?" in described[name]) for name, own in words.items()]


def _has_whole_rows(shape: Sequence[int], strides: Sequence[int]) -> bool:
    step = 1
    for size, stride in zip(shape[:0:-1], strides[:0:-1], strict=True):
        if size > 1 and stride != step:
            return 0 in shape
        step *= size
    return True


def _readable(x: Tensor | None) -> Tensor | None:
    if x is None:
        return None
    x = x.detach() if x.requires_grad else x
    return x if x.is_contiguous() or _has_whole_rows(x.shape, x.stride()) else x.contiguous()
