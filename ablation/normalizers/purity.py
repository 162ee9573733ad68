"""Whether a plug-in's Python does nothing but call torch, so that a CPU may replay its kernels without it.

This reads its code, and all that the code names. What it does not recognize counts against it.
"""

import builtins
import dis
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARIES = ("torch", "math", "abc", "ablation.normalizers")
_BUILT_INS = {
    *("abs", "all", "any", "bool", "dict", "divmod", "enumerate", "filter", "float", "int", "isinstance", "iter"),
    *("len", "list", "map", "max", "min", "next", "object", "pow", "range", "reversed", "round", "set", "slice"),
    *("sorted", "str", "sum", "super", "tuple", "zip", "AssertionError", "TypeError", "ValueError"),
}
_EFFECTS = {"STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL", "IMPORT_NAME", "LOAD_BUILD_CLASS"}
# Training calls none of these, most of which `dataclass` writes.
_IDLE = {
    *("init", "__init__", "__post_init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"),
    *("__replace__", "__getstate__", "__setstate__", "__annotate_func__", "_abc_impl"),
}


def is_pure(normalizer: object) -> bool:
    seen: dict[int, object] = {}
    waiting = [normalizer]
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            if (parts := _parts(value)) is None:
                return False
            waiting += parts
    return True


def _parts(value: Any) -> list[Any] | None:
    """What it leads to, or None if it may hold state or have effects."""
    if value is None or type(value) in (bool, int, float, str, slice):
        return []
    if type(value) in (tuple, frozenset):
        return list(value)
    if isinstance(value, ModuleType):
        return [] if _is_library(value.__name__) else None
    if isinstance(value, FunctionType):
        return [] if _is_library(value.__globals__.get("__name__")) else _named_by(value)
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if any(value is getattr(builtins, name) for name in _BUILT_INS):
        return []
    if isinstance(value, type):
        if _is_library(value.__module__):
            return []
        members = {name: each for name, each in vars(value).items() if name not in _IDLE}
        return [*value.__bases__, *(each for name, each in members.items() if callable(each) or name[:2] != "__")]
    if type(value) is type(len):  # such as `from torch import where`
        return [] if _is_library(value.__module__) else None
    is_frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    return [type(value), *vars(value).values()] if is_frozen and hasattr(value, "__dict__") else None


def _named_by(function: FunctionType) -> list[Any] | None:
    found = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values(), *vars(function).values()]
    try:
        found += [cell.cell_contents for cell in function.__closure__ or ()]
        for step in _steps(function.__code__):
            sets_outer = step.opname == "STORE_DEREF" and step.argval in function.__code__.co_freevars
            looks_inside = step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR") and step.argval[:2] == "__"
            if step.opname in _EFFECTS or sets_outer or looks_inside:
                return None
            if step.opname == "LOAD_GLOBAL":
                found.append((vars(builtins) | function.__globals__)[step.argval])
    except (KeyError, ValueError):  # a name that has no value yet
        return None
    return found


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _steps(inner)


def _is_library(module: str | None) -> bool:
    return f"{module}.".startswith(tuple(f"{name}." for name in _LIBRARIES))
