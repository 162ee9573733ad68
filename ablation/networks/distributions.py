"""Action distributions over `[runs, samples]`. They sample from noise drawn beforehand, and check nothing."""

import math

import numpy as np
from torch import Tensor

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Categorical:
    def __init__(self, logits: Tensor):
        self._log_probabilities = logits.log_softmax(-1)

    @staticmethod
    def noise(generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return generator.gumbel(size=shape)

    def sample(self, noise: Tensor) -> Tensor:
        """The Gumbel-max trick. Even NaN logits give an index in range."""
        return (self._log_probabilities + noise).argmax(-1)

    def log_probability(self, actions: Tensor) -> Tensor:
        return self._log_probabilities.gather(-1, actions[..., None]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self._log_probabilities.exp() * self._log_probabilities).sum(-1)


class Gaussian:
    """Independent normals: `mean` is `[runs, samples, actions]` and `log_std` is `[runs, 1, actions]`."""

    def __init__(self, mean: Tensor, log_std: Tensor):
        self._mean = mean
        self._log_std = log_std

    @staticmethod
    def noise(generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return generator.standard_normal(shape)

    def sample(self, noise: Tensor) -> Tensor:
        return self._mean + self._log_std.exp() * noise

    def log_probability(self, actions: Tensor) -> Tensor:
        deviations = (actions - self._mean) / self._log_std.exp()
        return -(0.5 * deviations.square() + self._log_std + _HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Tensor:
        return (self._log_std + (0.5 + _HALF_LOG_TAU)).sum(-1).expand(self._mean.shape[:2])


Distribution = Categorical | Gaussian
