"""The policy's loss: all that tells A2C from PPO. Inputs are `[runs, samples]`, and the loss is `[runs]`."""

from collections.abc import Callable

import torch
from torch import Tensor

from ablation.networks.distributions import Distribution


def policy_gradient(log_probabilities: Tensor, old: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """A2C (Mnih et al. 2016) and REINFORCE (Williams 1992): -mean(A log pi)."""
    return -(advantages * log_probabilities).mean(1)


def clipped_surrogate(log_probabilities: Tensor, old: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """PPO (Schulman et al. 2017): -mean(min(r A, clip(r, 1 - e, 1 + e) A)), where r = pi / pi_old."""
    ratios = (log_probabilities - old).exp()
    clipped = ratios.clamp(1 - clip[:, None], 1 + clip[:, None])
    return -torch.minimum(ratios * advantages, clipped * advantages).mean(1)


OBJECTIVES = {"a2c": policy_gradient, "reinforce": policy_gradient, "ppo": clipped_surrogate}


def policy_terms(
    objective: Callable[..., Tensor],
    policy: Distribution,
    actions: Tensor,
    old: Tensor,
    advantages: Tensor,
    clip: Tensor,
    *,
    clips: bool,
) -> tuple[Tensor, ...]:
    """The policy's loss, entropy, KL divergence and clipped share."""
    log_probabilities = policy.log_probability(actions)
    loss = objective(log_probabilities, old, advantages, clip)
    log_ratios = log_probabilities.detach() - old
    excess = log_ratios.expm1()
    clipped = (excess.abs() > clip[:, None]).float().mean(1) if clips else torch.zeros_like(clip)
    return loss, policy.entropy().mean(1), (excess - log_ratios).mean(1), clipped
