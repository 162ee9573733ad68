"""Learning from one rollout. The same code serves A2C and PPO, and knows sites, never a normalizer's name.

Nothing here reads a tensor's value on the host, so a GPU never waits for Python.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ablation.networks.actor_critic import Maps
from ablation.normalizers.chain import Known
from ablation.training.agent import Agent
from ablation.training.returns import generalized_advantages
from ablation.training.rollout import Rollout

STATISTICS = (
    "loss",
    "policy_loss",
    "value_loss",
    "entropy",
    "kl",
    "grad_norm",
    "actor_grad_norm",
    "critic_grad_norm",
    "explained_variance",
)


class Batch(NamedTuple):
    """Each is `[runs, samples, ...]`."""

    observations: Tensor
    actions: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    targets: Tensor


def update(agent: Agent, rollout: Rollout, orders: Tensor | None) -> Tensor:
    """Take a rollout's optimizer steps. Returns the `STATISTICS`, `[runs, statistics]`, averaged over them."""
    batch, known, explained_variance = prepare(agent, rollout)
    maps = {name: x.flatten(1, 2) for name, x in rollout.maps.items()}
    steps = [_optimize(agent, minibatch, known, maps) for minibatch in _minibatches(batch, orders, agent)]
    # Last, so that the learner has seen exactly the inputs that the policy acted on.
    agent.observe(rollout.observations)
    return torch.cat([torch.stack(steps, 2).mean(2), explained_variance[:, None]], 1)


@torch.no_grad()
def prepare(agent: Agent, rollout: Rollout) -> tuple[Batch, Known, Tensor]:
    """From rewards to advantages and targets. Also returns the normalizers' context and the explained variance."""
    sites, rates = agent.sites, agent.hyperparameters
    known = agent.known | {"terminated": rollout.terminated, "truncated": rollout.truncated}
    known["rewards"] = rewards = sites.reward.update_and_apply(rollout.rewards.float(), known)

    values = sites.returns.invert(rollout.values, known)
    next_values = sites.returns.invert(rollout.next_values, known)
    ends = rollout.terminated | rollout.truncated
    terminal = rollout.terminated if agent.train.bootstrap_truncation else ends
    advantages = generalized_advantages(rewards, values, next_values, terminal, ends, rates.gamma, rates.gae_lambda)
    known["returns"] = returns = advantages + values
    spread = _variance(returns)
    explained_variance = torch.where(spread > 0, 1 - _variance(advantages) / spread, 0)

    head = [agent.named_parameters[f"critic.head.{name}"] for name in ("weight", "bias")]
    targets = sites.returns.update_and_apply(returns, known, head)
    if sites.td:
        # In the units of the targets, like the errors that `apply` will get.
        sites.td.update((targets - sites.returns.apply(values, known, measured=False)).flatten(1), known)

    advantages = sites.td.scale_advantages(sites.returns.scale_advantages(advantages.flatten(1)))
    advantages = sites.advantage.update_and_apply(advantages, known)
    acted = (x.flatten(1, 2) for x in (rollout.observations, rollout.actions, rollout.log_probabilities))
    return Batch._make([*acted, advantages, targets.flatten(1)]), known, explained_variance


def _minibatches(batch: Batch, orders: Tensor | None, agent: Agent) -> Iterator[Batch]:
    if orders is None:
        yield from [batch] * agent.train.epochs
        return
    runs, samples = batch.targets.shape
    starts = torch.arange(runs, device=orders.device)[:, None] * samples
    for order in orders:
        for rows in (order + starts).tensor_split(agent.train.minibatches, 1):
            yield Batch._make(x.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape) for x in batch)


def _optimize(agent: Agent, batch: Batch, known: Known, maps: Maps) -> Tensor:
    """One optimizer step. Returns all `STATISTICS` but the last."""
    sites, rates = agent.sites, agent.hyperparameters
    advantages = sites.minibatch_advantage.update_and_apply(batch.advantages, known)
    policy, values = agent.network(agent.weights, agent.inputs(batch.observations, acting=False), dict(maps))
    log_probabilities = policy.log_probability(batch.actions)

    policy_loss = agent.objective(log_probabilities, batch.log_probabilities, advantages, rates.clip)
    value_loss = 0.5 * sites.td.apply(batch.targets - values, known).square().mean(1)
    entropy = policy.entropy().mean(1)
    loss = policy_loss + rates.value_coef * value_loss - rates.entropy_coef * entropy
    # No parameter is in two runs' losses, so the gradient of the sum is each run's own.
    gradients = torch.autograd.grad(loss.sum(), list(agent.weights.values()))

    with torch.no_grad():
        gradient = torch.cat([piece.flatten(1) for piece in gradients], 1)
        shared, actor, critic = (torch.linalg.vector_norm(gradient[:, span], dim=1) for span in agent.network.spans)
        norm = (shared.square() + actor.square() + critic.square()).sqrt()
        gradient = sites.gradient.update_and_apply(gradient, agent.known | {"parameters": agent.parameters})
        agent.optimizer.step(gradient, rates.lr)

        log_ratios = log_probabilities - batch.log_probabilities
        kl = (log_ratios.expm1() - log_ratios).mean(1)
        return torch.stack([loss, policy_loss, value_loss, entropy, kl, norm, actor, critic], 1)


def _variance(x: Tensor) -> Tensor:
    x = x.flatten(1)
    return (x - x.mean(1, keepdim=True)).square().mean(1)
