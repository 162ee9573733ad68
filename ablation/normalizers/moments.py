"""Means and variances that several normalizers share. They are float64, where any float32 can be squared."""

import torch
from torch import Tensor

from ablation.normalizers.protocol import State
from ablation.normalizers.transforms import saturate

EPSILON = 1e-8


def batch_moments(x: Tensor) -> State:
    """The mean and variance (dividing by n) along the first axis."""
    x = x.double()
    mean = x.mean(0)
    return {"mean": mean, "variance": (x - mean).square().mean(0)}


def unit_moments(shape: tuple[int, ...] = ()) -> State:
    """Mean 0 and variance 1, under which standardizing changes nothing."""
    return {
        "mean": torch.zeros(shape, dtype=torch.float64),
        "variance": torch.ones(shape, dtype=torch.float64),
    }


def running_moments(shape: tuple[int, ...] = (), count: float = 1e-4) -> State:
    """Unit moments with the weight of `count` samples, for `merge`."""
    return unit_moments(shape) | {"count": torch.tensor(count, dtype=torch.float64)}


def merge(moments: State, x: Tensor) -> State:
    """The moments of everything so far and of `[samples, ...]` more, by Chan's formula."""
    batch = batch_moments(x)
    count = moments["count"] + len(x)
    share = len(x) / count
    kept = moments["count"] / count
    shift = batch["mean"] - moments["mean"]
    return {
        "mean": moments["mean"] + share * shift,
        "variance": kept * moments["variance"] + share * batch["variance"] + kept * share * shift.square(),
        "count": count,
    }


def deviation(moments: State) -> Tensor:
    """std + 1e-8, which is safe to divide by."""
    return moments["variance"].sqrt() + EPSILON


def weighted_moments(x: Tensor, weights: Tensor) -> State:
    """The mean and variance of `[samples]` counted `weights` times each, which may be 0."""
    weights = weights.double()
    total = weights.sum().clamp_min(1)
    mean = (weights * x).sum() / total
    return {"mean": mean, "variance": (weights * (x - mean).square()).sum() / total}


def standardize_by(moments: State, x: Tensor) -> Tensor:
    """(x - mean) / (std + 1e-8) with moments from elsewhere."""
    return saturate((x.double() - moments["mean"]) / deviation(moments))


def standardize(x: Tensor, ddof: int = 0) -> Tensor:
    """(x - mean) / (std + 1e-8) over all of `x`. The variance divides by n - ddof; one element has std 0."""
    moments = batch_moments(x.flatten())
    moments["variance"] = moments["variance"] * (x.numel() / max(x.numel() - ddof, 1))
    return ((x.double() - moments["mean"]) / deviation(moments)).to(x.dtype)
