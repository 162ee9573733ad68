"""Advantage estimation."""

import torch
from torch import Tensor


def generalized_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminal: Tensor,
    ends: Tensor,
    gamma: Tensor,
    lam: Tensor,
) -> Tensor:
    """GAE (Schulman et al. 2016) over `[runs, time, envs]`, with `gamma` and `lam` per run.

    `next_values` is of the state that each step reached, which after a truncation is the old episode's last
    and not the new one's first. It is ignored where `terminal`. No error is carried back across `ends`.
    """
    gamma, lam = gamma[:, None, None], lam[:, None, None]
    advantages = rewards + gamma * next_values.masked_fill(terminal, 0) - values
    steps, carries = advantages.unbind(1), torch.where(ends, 0, gamma * lam).unbind(1)
    for time in reversed(range(len(steps) - 1)):
        steps[time].add_(carries[time] * steps[time + 1])
    return advantages
