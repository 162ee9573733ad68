"""From the policy's actions to the environment's units."""

from collections.abc import Sequence

import torch
from torch import Tensor


class ActionScale:
    """As `train.action_bounds` says. The environment then clips them to its bounds."""

    def __init__(self, rule: str, bounds: Sequence[Sequence[float]] | None, device: torch.device):
        self._squashes = rule == "tanh"
        self._bounds = None if rule == "clip" else torch.tensor(bounds, device=device)

    def __call__(self, actions: Tensor) -> Tensor:
        if self._bounds is None:
            return actions
        low, high = self._bounds.unbind()
        return low + (high - low) / 2 * (1 + (actions.tanh() if self._squashes else actions))
