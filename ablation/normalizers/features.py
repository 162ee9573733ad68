"""Normalizers of each hidden layer's output, before its activation.

`x` is `[samples, units]`. After a convolution the units are one position's channels.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from ablation.normalizers.protocol import Context, Normalizer, State

_EPSILON = 1e-5  # torch's, for layer normalization


@dataclass(frozen=True)
class LayerNorm(Normalizer):
    """Standardize over the layer's units, with a learned gain and bias.

    Ba et al. 2016: (x - mean) / sqrt(variance + 1e-5).
    """

    site = "features"
    learns = ("gain", "bias")

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], eps=_EPSILON)


@dataclass(frozen=True)
class RmsNorm(Normalizer):
    """Divide by the root mean square of the layer's units, with a learned gain.

    Zhang and Sennrich 2019: x / sqrt(mean(x^2) + 1e-8).
    """

    site = "features"
    learns = ("gain",)

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return x / (x.square().mean(-1, keepdim=True) + 1e-8).sqrt()


@dataclass(frozen=True)
class L2(Normalizer):
    """Divide by the norm of the layer's units: x / sqrt(sum(x^2) + 1e-8).

    It leaves each of 64 units about 1/8 in size, where tanh is nearly linear.
    """

    site = "features"

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return x / (x.square().sum(-1, keepdim=True) + 1e-8).sqrt()


BUILT_IN: dict[str, type[Normalizer]] = {"layer-norm": LayerNorm, "rms-norm": RmsNorm, "l2": L2}
