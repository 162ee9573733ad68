"""The process-wide settings under which a run is reproducible."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def reproducible() -> Iterator[None]:
    """Set them for a block, and then give the caller's back."""
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    precision = torch.get_float32_matmul_precision()
    was_flushing = bool(torch.tensor(1e-30) * 1e-10 == 0)
    # Threads split a sum differently for each cohort size. Cores are used by training more cohorts at once.
    torch.set_num_threads(1)
    # Optimizer averages of dead units decay into denormals, which some CPUs handle very slowly.
    torch.set_flush_denormal(True)
    torch.set_default_dtype(torch.float32)
    torch.set_float32_matmul_precision("highest")
    try:
        with (
            torch.enable_grad(),
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        ):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)
        torch.set_float32_matmul_precision(precision)
        torch.set_flush_denormal(was_flushing)
