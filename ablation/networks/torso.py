"""From observations to features: convolutions, then dense layers."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from ablation.networks.layers import Activation, Weights, convolve_each, convolve_grouped, named_dense, pad_matrices
from ablation.networks.layout import Parameter, layer
from ablation.study.settings import Train

Maps = dict[str, Tensor]  # each layer's `[runs, samples, ...]` output

# Each convolution's channels, kernel size and stride.
_CONVOLUTIONS = {
    "mlp": (),
    "small-cnn": ((16, 8, 4), (32, 4, 2)),
    "nature-cnn": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "minatar-cnn": ((16, 3, 1),),
}


def smallest_image(network: str) -> int:
    """The shortest side that the network's convolutions accept."""
    side = 1
    for _, size, stride in reversed(_CONVOLUTIONS[network]):
        side = (side - 1) * stride + size
    return side


def fits(network: str, shape: Sequence[int]) -> bool:
    """Whether the network can take observations of this shape."""
    return not _CONVOLUTIONS[network] or (len(shape) == 3 and min(shape[:2]) >= smallest_image(network))


class Torso:
    def __init__(self, part: str, train: Train, hidden: Sequence[int], shape: Sequence[int]):
        self._layer_norm = train.layer_norm
        self._strides: dict[str, int] = {}
        self._widths: dict[str, int] = {}
        self.parameters: list[Parameter] = []
        for index, (channels, size, stride) in enumerate(_CONVOLUTIONS[train.network]):
            self._strides[f"{part}.conv{index}"] = stride
            self._add(f"{part}.conv{index}", (channels, shape[2], size, size))
            shape = [(side - size) // stride + 1 for side in shape[:2]] + [channels]
        self.features = math.prod(shape)
        for index, width in enumerate(hidden):
            self._widths[f"{part}.dense{index}"] = width
            self._add(f"{part}.dense{index}", (width, self.features))
            self.features = width
        self._activation: Activation = train.activation or ("relu" if self._strides else "tanh")

    def __call__(self, weights: Weights, x: Tensor, maps: Maps) -> Tensor:
        """Padded `[runs, samples, features]`. Layers' outputs are taken from `maps`, or left there."""
        # A CPU gains nothing from grouping, and each run must keep its own rounding there.
        convolve = convolve_each if x.is_cpu else convolve_grouped
        for name, stride in self._strides.items():
            kernels, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
            x = maps[name] = convolve(x, kernels, bias, stride, maps.get(name), relu=not self._layer_norm)
            if self._layer_norm:
                x = _layer_norm(weights, name, x.flatten(1, 3)).relu().view(x.shape)
        samples, x = x.shape[1], pad_matrices(x.flatten(2))
        for name, width in self._widths.items():
            if self._layer_norm:
                x = pad_matrices(_layer_norm(weights, name, named_dense(weights, name, x)[..., :width]))
                x = x.relu() if self._activation == "relu" else x.tanh()
            else:
                x = named_dense(weights, name, x, self._activation, pad_matrices(maps[name]) if name in maps else None)
                maps[name] = x if x.shape[1] == samples else x[:, :samples]
        return x

    def _add(self, name: str, shape: tuple[int, ...]) -> None:
        self.parameters += layer(name, shape, gain=math.sqrt(2))
        if self._layer_norm:
            self.parameters += [
                Parameter(f"{name}_norm.weight", shape[:1], fill=1),
                Parameter(f"{name}_norm.bias", shape[:1]),
            ]


def _layer_norm(weights: Weights, name: str, x: Tensor) -> Tensor:
    """Ba et al. 2016, over the last axis of `[runs, rows, units]`: a layer's units, or one position's channels."""
    units = x.shape[-1]
    gain, bias = (weights[f"{name}_norm.{kind}"][:, None, :units] for kind in ("weight", "bias"))
    return functional.layer_norm(x, (units,)) * gain + bias
