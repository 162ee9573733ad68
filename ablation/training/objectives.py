"""The policy's loss: all that tells A2C from PPO. Inputs are `[runs, samples]`, and the loss is `[runs]`."""

import torch
from torch import Tensor


def policy_gradient(log_probabilities: Tensor, old: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """A2C (Mnih et al. 2016) and REINFORCE (Williams 1992): -mean(A log pi)."""
    return -(advantages * log_probabilities).mean(1)


def clipped_surrogate(log_probabilities: Tensor, old: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """PPO (Schulman et al. 2017): -mean(min(r A, clip(r, 1 - e, 1 + e) A)), where r = pi / pi_old."""
    ratios = (log_probabilities - old).exp()
    clipped = ratios.clamp(1 - clip[:, None], 1 + clip[:, None])
    return -torch.minimum(ratios * advantages, clipped * advantages).mean(1)


OBJECTIVES = {"a2c": policy_gradient, "reinforce": policy_gradient, "ppo": clipped_surrogate}
