"""Choosing where to train."""

import re
from collections.abc import Sequence

import torch

from ablation.errors import InputError
from ablation.launch.capacity import usable_cores


def require_device_name(request: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", request):
        raise InputError(f"--device {request}: must be auto, cpu, cuda or cuda:K")


def choose_devices(request: str, jobs: int | None) -> list[str]:
    """A device for each worker: by default one worker per usable core, or two per GPU.

    Two, so that the GPU serves one's runs while the other steps its emulators, draws noise or writes logs.
    """
    require_device_name(request)
    count = torch.cuda.device_count() if request != "cpu" and torch.cuda.is_available() else 0
    if not count and request in ("auto", "cpu"):
        return ["cpu"] * (jobs or usable_cores())
    if not count:
        why = "no GPU is visible" if torch.version.cuda else "this build of torch has no CUDA"
        raise InputError(f"--device {request}: {why}; use --device cpu")
    indices = [int(request.partition(":")[2])] if ":" in request else list(range(count))
    if indices[-1] >= count:
        raise InputError(f"--device {request}: the last GPU is cuda:{count - 1}")
    return [f"cuda:{indices[worker % len(indices)]}" for worker in range(jobs or 2 * len(indices))]


def emulator_threads(devices: Sequence[str], cores: int) -> int:
    """For each of these workers. Those on one GPU take turns, so each may use all of that GPU's share of the cores."""
    return max(cores // (len(devices) if "cpu" in devices else len(set(devices))), 1)
