"""Dense and convolutional layers in which each run has its own weights."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ablation.networks.layout import padded


class _Affine(torch.autograd.Function):
    """`baddbmm`, whose own backward would give the weight's gradient transposed and cost a slow copy."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return torch.baddbmm(bias[:, None], x, weight.mT)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, weight = context.saved_tensors
        upstream = upstream.contiguous()
        to_input = upstream.bmm(weight) if context.needs_input_grad[0] else None
        return to_input, upstream.mT.bmm(x), upstream.sum(1)


def pad_matrices(x: Tensor) -> Tensor:
    """`[runs, samples, features]` with zeros added, as `dense` needs it (see `layout` for why)."""
    _, rows, columns = x.shape
    extra = (0, padded(columns) - columns, 0, padded(rows) - rows)
    return functional.pad(x, extra) if any(extra) else x.contiguous()


def dense(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Padded `[runs, samples, in]` times stored `[runs, out, in]`, plus the bias: `[runs, samples, out]`."""
    result: Tensor = _Affine.apply(x, weight, bias[:, : weight.shape[1]])
    return result


def convolve_each(x: Tensor, kernels: Tensor, bias: Tensor, stride: int) -> Tensor:
    """`[runs, samples, height, width, in]` with `[runs, out, size, size, in]`, one run at a time."""
    # Slices, not indices: autograd then copies nothing in a cohort of one.
    runs = (
        [(x, kernels, bias)] if len(x) == 1 else zip(x.split(1), kernels.split(1), bias.split(1), strict=True)
    )
    results = [convolve_grouped(*run, stride) for run in runs]
    return results[0] if len(results) == 1 else torch.cat(results)


def convolve_grouped(x: Tensor, kernels: Tensor, bias: Tensor, stride: int) -> Tensor:
    """As `convolve_each`, in one call with a group of channels per run. Its rounding depends on the cohort."""
    runs = len(x)
    images = x.movedim(0, 3).flatten(3).permute(0, 3, 1, 2)
    weight = kernels.flatten(0, 1).permute(0, 3, 1, 2)
    result = functional.conv2d(images, weight, bias.flatten(), stride, groups=runs)
    return result.permute(0, 2, 3, 1).unflatten(3, (runs, -1)).movedim(3, 0)
