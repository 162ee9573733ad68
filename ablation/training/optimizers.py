"""Optimizers over a flat `[runs, size]` buffer, with a learning rate per run. They follow `torch.optim`."""

import torch
from torch import Tensor

# Far below any eps. It keeps dead units' averages off zero, whose square root takes MKL four times as long.
_TINY = 1e-37


def _average_squares(average: Tensor, gradient: Tensor, decay: float) -> None:
    torch.add(average.new_full((), _TINY), average, alpha=decay, out=average).addcmul_(
        gradient, gradient, value=1 - decay
    )


class Adam:
    """Kingma and Ba 2015, with decays 0.9 and 0.999."""

    def __init__(self, parameters: Tensor, eps: float):
        self._parameters, self._eps = parameters, eps
        self._mean, self._square, self._scratch = (torch.zeros_like(parameters) for _ in range(3))
        self._decays = torch.tensor([0.9, 0.999], dtype=torch.float64, device=parameters.device)
        self._decayed = torch.ones_like(self._decays)

    def step(self, gradient: Tensor, lr: Tensor) -> None:
        self._mean.lerp_(gradient, 0.1)
        _average_squares(self._square, gradient, 0.999)
        # The bias corrections go into eps and the step size, which saves two passes over the buffer.
        mean_bias, square_bias = (1 - self._decayed.mul_(self._decays)).float()
        root = square_bias.sqrt()
        direction = torch.sqrt(self._square, out=self._scratch).add_(self._eps * root)
        torch.div(self._mean, direction, out=direction)
        self._parameters.addcmul_(direction, (lr * (root / mean_bias))[:, None], value=-1)


class RMSprop:
    """Decay 0.99, starting from zero, with eps outside the root."""

    def __init__(self, parameters: Tensor, eps: float):
        self._parameters, self._eps = parameters, eps
        self._square, self._scratch = (torch.zeros_like(parameters) for _ in range(2))

    def step(self, gradient: Tensor, lr: Tensor) -> None:
        _average_squares(self._square, gradient, 0.99)
        direction = torch.sqrt(self._square, out=self._scratch).add_(self._eps)
        torch.div(gradient, direction, out=direction)
        self._parameters.addcmul_(direction, lr[:, None], value=-1)


OPTIMIZERS: dict[str, type[Adam | RMSprop]] = {"adam": Adam, "rmsprop": RMSprop}
