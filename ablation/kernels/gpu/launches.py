"""A Triton kernel with its grid and arguments."""

from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any

import triton

Call = SimpleNamespace
"""An operator's tensors, sizes and numbers by name, and each tensor's first stride as `<name>_row`."""


class Launch:
    def __init__(self, kernel: Any, grid: tuple[int, ...], call: Call, warps: int = 4, **more: Any):
        """The kernel takes from `call` and `more` the values that its parameters name."""
        values = vars(call) | more
        self.kernel, self.grid = kernel, grid
        self.arguments = {name: values[name] for name in kernel.arg_names}
        # No loop may fetch ahead: a layer reads what the one before it has only just written.
        self.options = {"num_warps": warps, "num_stages": 1, "enable_fp_fusion": values.get("contracts", True)}

    @property
    def program(self) -> Hashable:
        """Equal for launches that are compiled from the same code."""
        constants = {name for name, kind in self.kernel.fn.__annotations__.items() if "constexpr" in str(kind)}
        fixed = [(name, value) for name, value in self.arguments.items() if name in constants or value is None]
        return self.kernel.fn.__name__, *fixed, *self.options.values()

    def __call__(self) -> None:
        self.kernel[self.grid](**self.arguments, **self.options)


def block(size: int, least: int, most: int) -> int:
    """The power of two that holds `size`, within bounds."""
    return int(min(max(triton.next_power_of_2(size), least), most))


def blocks(size: int, each: int) -> int:
    return -(-size // each)
