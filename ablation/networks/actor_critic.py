"""The networks: a torso of convolutions and dense layers, shared or one each, under two linear heads."""

import math
from collections.abc import Mapping, Sequence

from torch import Tensor

from ablation.networks.distributions import Categorical, Distribution, Gaussian
from ablation.networks.layers import Activation, convolve_each, convolve_grouped, dense, pad_matrices
from ablation.networks.layout import Layout, Parameter
from ablation.study.settings import Train

Weights = Mapping[str, Tensor]  # from `Layout.stored`, with a run axis
Maps = dict[str, Tensor]  # each convolution's output, by layer

_PARTS = ("shared", "actor", "critic")
# Each convolution's channels, kernel size and stride.
_CONVOLUTIONS = {
    "mlp": (),
    "small-cnn": ((16, 8, 4), (32, 4, 2)),
    "nature-cnn": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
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


def _layer(name: str, shape: tuple[int, ...], gain: float = math.sqrt(2)) -> list[Parameter]:
    return [Parameter(f"{name}.weight", shape, gain), Parameter(f"{name}.bias", shape[:1])]


class ActorCritic:
    """The architecture alone. The weights are an argument, so that one instance serves a whole cohort."""

    def __init__(self, train: Train, observation_shape: Sequence[int], actions: int, *, discrete: bool):
        self.actions = actions
        self.distribution = Categorical if discrete else Gaussian
        self._convolutions = _CONVOLUTIONS[train.network]
        self._hidden = train.hidden
        self._shared = train.shared
        self._activation: Activation = "relu" if self._convolutions else "tanh"

        parameters = []
        for part in _PARTS:
            if (part == "shared") == train.shared:
                layers, features = self._torso_parameters(part, observation_shape)
                parameters += layers
            if part == "actor":
                parameters += _layer("actor.head", (actions, features), gain=0.01)
                parameters += [] if discrete else [Parameter("actor.log_std", (actions,))]
        self.layout = Layout(parameters + _layer("critic.head", (1, features), gain=1.0))
        self.spans = [self.layout.span(part) for part in _PARTS]

    def __call__(self, weights: Weights, inputs: Tensor, maps: Maps | None = None) -> tuple[Distribution, Tensor]:
        """The policy and the critic's `[runs, samples]` output, for `[runs, samples, *observation_shape]`.

        A convolution's output is taken from `maps` if it is there, and is otherwise left there.
        """
        samples, maps = inputs.shape[1], {} if maps is None else maps
        features = self._torso(weights, "shared" if self._shared else "actor", inputs, maps)
        outputs = _dense(weights, "actor.head", features)[:, :samples, : self.actions]
        if not self._shared:
            features = self._torso(weights, "critic", inputs, maps)
        values = _dense(weights, "critic.head", features)[:, :samples, 0]
        if self.distribution is Categorical:
            return Categorical(outputs), values
        return Gaussian(outputs, weights["actor.log_std"][:, None, : self.actions]), values

    def values(self, weights: Weights, inputs: Tensor) -> Tensor:
        """The critic's output alone."""
        features = self._torso(weights, "shared" if self._shared else "critic", inputs, {})
        return _dense(weights, "critic.head", features)[:, : inputs.shape[1], 0]

    def _torso(self, weights: Weights, part: str, x: Tensor, maps: Maps) -> Tensor:
        # A CPU gains nothing from grouping, and each run must keep its own rounding there.
        convolve = convolve_each if x.is_cpu else convolve_grouped
        for index, (_, _, stride) in enumerate(self._convolutions):
            name = f"{part}.conv{index}"
            x = maps[name] = convolve(x, weights[f"{name}.weight"], weights[f"{name}.bias"], stride, maps.get(name))
        x = pad_matrices(x.flatten(2))
        for index in range(len(self._hidden)):
            x = _dense(weights, f"{part}.dense{index}", x, self._activation)
        return x

    def _torso_parameters(self, part: str, shape: Sequence[int]) -> tuple[list[Parameter], int]:
        """A torso's parameters, and how many features it gives."""
        parameters = []
        for index, (channels, size, stride) in enumerate(self._convolutions):
            parameters += _layer(f"{part}.conv{index}", (channels, shape[2], size, size))
            shape = [(side - size) // stride + 1 for side in shape[:2]] + [channels]
        features = math.prod(shape)
        for index, width in enumerate(self._hidden):
            parameters += _layer(f"{part}.dense{index}", (width, features))
            features = width
        return parameters, features


def _dense(weights: Weights, name: str, x: Tensor, activation: Activation = None) -> Tensor:
    return dense(x, weights[f"{name}.weight"], weights[f"{name}.bias"], activation)
