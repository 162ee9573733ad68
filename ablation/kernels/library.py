"""Finding the kernel for a device: the compiled one for this CPU, or Triton."""

import ctypes
import functools
import os
import warnings
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import platformdirs
import torch

from ablation.kernels import building

TRITON = "triton"


def kernel_for(device: str) -> str | None:
    """The kernel that run.json names for this type of device, or None for the torch path."""
    if (device == "cuda" and os.environ.get("ABLATE_KERNEL") == TRITON) or (device == "cpu" and is_interpreted()):
        return TRITON if _has_triton() else None
    return instructions() if device == "cpu" else None


def is_interpreted() -> bool:
    """Whether a CPU runs the GPU's kernel, very slowly, in order to check it."""
    return os.environ.get("ABLATE_KERNEL") == TRITON and os.environ.get("TRITON_INTERPRET") == "1"


def instructions() -> str | None:
    """The kernel's instruction set here, "avx2" or "avx512", or None if it is switched off or cannot be had."""
    return _widest() if os.environ.get("ABLATE_KERNEL") != "0" and load() else None


@functools.cache
def load() -> ctypes.CDLL | None:
    """The installed library. If that is missing or of other source, one is built into the user's cache."""
    if (widest := _widest()) not in building.INSTRUCTIONS or os.name != "posix":
        return None
    name = building.file_name(widest)
    cached = Path(os.environ.get("ABLATE_CACHE") or platformdirs.user_cache_path("ablate"), "kernels", name).absolute()
    for path in (building.BUILT / name, cached):
        with suppress(OSError):
            return ctypes.CDLL(str(path))
    try:
        return ctypes.CDLL(str(building.build(cached, building.INSTRUCTIONS[widest])))
    except (building.BuildError, OSError) as error:
        warnings.warn(
            f"the CPU kernel could not be built ({error}), so training takes the slower torch path; "
            "install gcc or clang, or set ABLATE_KERNEL=0 to choose that path",
            stacklevel=1,
        )
        return None


@functools.cache
def _has_triton() -> bool:
    if not (found := find_spec("triton") is not None):
        warnings.warn("ABLATE_KERNEL=triton needs the package triton, so training takes the torch path", stacklevel=1)
    return found


def _widest() -> str:
    return torch.backends.cpu.get_cpu_capability().lower()
