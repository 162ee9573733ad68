"""Keeping freed memory for the next update."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameter numbers


def keep_freed_memory() -> None:
    """Stop glibc from handing each update's temporaries back to the kernel, only to fault them in again.

    That takes up to a fifth of the training time. The setting lasts as long as the process.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        libc.mallopt(_TRIM_THRESHOLD, 256 << 20)
