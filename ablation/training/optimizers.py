"""Optimizers over a flat `[runs, size]` buffer. The learning rate is `[runs, 1]`, or `[runs, size]`."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

# Far below any eps. It keeps dead units' averages off zero, whose square root takes MKL four times as long.
_TINY = 1e-37


def _average_squares(average: Tensor, gradient: Tensor, decay: float) -> Tensor:
    torch.add(average.new_full((), _TINY), average, alpha=decay, out=average)
    return average.addcmul_(gradient, gradient, value=1 - decay)


class Optimizer(ABC):
    def __init__(self, parameters: Tensor, eps: float):
        self._parameters, self._eps = parameters, eps
        self._scratch = torch.zeros_like(parameters)
        self.state = self._initial_state()  # each is `[runs, ...]`, and changes in place

    def step(self, gradient: Tensor, lr: Tensor, active: Tensor | None = None) -> None:
        """Runs that `[runs]` booleans leave out keep their parameters and state."""
        if active is None:
            self._step(gradient, lr)
            return
        earlier = [(x, x.clone()) for x in (self._parameters, *self.state.values())]
        self._step(gradient, lr)
        for x, before in earlier:
            torch.where(active[:, None], x, before, out=x)

    def _initial_state(self) -> dict[str, Tensor]:
        return {}

    @abstractmethod
    def _step(self, gradient: Tensor, lr: Tensor) -> None: ...


class Adam(Optimizer):
    """Kingma and Ba 2015, with decays 0.9 and 0.999, as in `torch.optim`."""

    def _initial_state(self) -> dict[str, Tensor]:
        zeros = torch.zeros_like(self._parameters)
        self._decays = zeros.new_tensor([0.9, 0.999], dtype=torch.float64)
        return {"mean": zeros, "square": zeros.clone(), "decayed": self._decays.new_ones(len(zeros), 2)}

    def _step(self, gradient: Tensor, lr: Tensor) -> None:
        mean = self.state["mean"].lerp_(gradient, 0.1)
        square = _average_squares(self.state["square"], gradient, 0.999)
        # The bias corrections go into eps and the step size, which saves two passes over the buffer.
        mean_bias, square_bias = (1 - self.state["decayed"].mul_(self._decays)).float().split(1, 1)
        root = square_bias.sqrt()
        direction = torch.sqrt(square, out=self._scratch).add_(self._eps * root)
        torch.div(mean, direction, out=direction)
        self._parameters.addcmul_(direction, lr * (root / mean_bias), value=-1)


class RMSprop(Optimizer):
    """As in `torch.optim`: decay 0.99, starting from zero, with eps outside the root."""

    def _initial_state(self) -> dict[str, Tensor]:
        return {"square": torch.zeros_like(self._parameters)}

    def _step(self, gradient: Tensor, lr: Tensor) -> None:
        direction = self._divisor(_average_squares(self.state["square"], gradient, 0.99))
        torch.div(gradient, direction, out=direction)
        self._parameters.addcmul_(direction, lr, value=-1)

    def _divisor(self, square: Tensor) -> Tensor:
        return torch.sqrt(square, out=self._scratch).add_(self._eps)


class TensorFlowRMSprop(RMSprop):
    """As in TensorFlow 1: starting from one, with eps inside the root. Its first steps are much smaller."""

    def _initial_state(self) -> dict[str, Tensor]:
        return {"square": torch.ones_like(self._parameters)}

    def _divisor(self, square: Tensor) -> Tensor:
        return torch.add(square, self._eps, out=self._scratch).sqrt_()


class SGD(Optimizer):
    """Without momentum."""

    def _step(self, gradient: Tensor, lr: Tensor) -> None:
        self._parameters.addcmul_(gradient, lr, value=-1)


OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam, "rmsprop": RMSprop, "rmsprop-tf": TensorFlowRMSprop, "sgd": SGD}
