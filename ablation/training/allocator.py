"""Keeping freed memory for the next update."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # mallopt's parameter numbers


def keep_freed_memory() -> None:
    """Stop glibc from handing each update's temporaries back to the kernel, only to fault them in again.

    That takes up to a third of the training time. The setting lasts as long as the process.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)  # the mapping threshold stops at 32 MiB, less than a rollout of frames
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)
