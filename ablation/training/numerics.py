"""The process-wide settings under which a run is reproducible."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce

import torch

PRECISION = "float32"  # of the networks' products, as run.json has it: never TF32

# Parents first: one that only inherits its precision then needs no change, and goes on inheriting afterwards.
_BACKENDS = ("", "cudnn", "cudnn.conv", "cudnn.rnn", "cuda.matmul", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn")


@contextmanager
def reproducible() -> Iterator[None]:
    """Set them for a block, and then give the caller's back."""
    with ExitStack() as stack:

        def assign(owner: object, name: str, value: object) -> None:
            if (before := getattr(owner, name)) != value:
                setattr(owner, name, value)
                stack.callback(setattr, owner, name, before)

        # Threads split a sum differently for each cohort size. Cores are used by training more cohorts at once.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        # Optimizer averages of dead units decay into denormals, which some CPUs handle very slowly.
        stack.callback(torch.set_flush_denormal, bool(torch.tensor(1e-30) * 1e-10 == 0))
        torch.set_flush_denormal(True)
        for backend in _BACKENDS:
            assign(reduce(getattr, filter(None, backend.split(".")), torch.backends), "fp32_precision", "ieee")
        for name, value in {"enabled": True, "deterministic": True, "benchmark": False}.items():
            assign(torch.backends.cudnn, name, value)
        stack.enter_context(torch.enable_grad())
        yield
