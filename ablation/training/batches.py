"""From a rollout to what the optimizer steps learn from: rewards, advantages and targets, through their sites."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ablation.kernels import operators
from ablation.normalizers.chain import Known, where_run
from ablation.study.settings import Train
from ablation.training.agent import Agent
from ablation.training.returns import generalized_advantages
from ablation.training.rollout import Rollout


class Batch(NamedTuple):
    """Each is `[runs, samples, ...]`, with time as the slower index. The last three are None unless needed."""

    observations: Tensor
    actions: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    targets: Tensor  # as the value site encodes them
    values: Tensor | None  # the critic's output before the update, for `value_clip`
    rewards: Tensor | None  # for the auxiliary head
    memories: Tensor | None


@torch.no_grad()
def prepare(agent: Agent, rollout: Rollout) -> tuple[Batch, Known, Tensor]:
    """The batch, the normalizers' context, and the explained variance."""
    sites, rates, train = agent.sites, agent.hyperparameters, agent.train
    known = agent.known | {"terminated": rollout.terminated, "truncated": rollout.truncated}
    rewards = rollout.rewards.float() * rates.reward_scale[:, None, None]
    known["rewards"] = rewards = sites.reward.update_and_apply(rewards, known)

    values = sites.returns.invert(rollout.values, known)
    next_values = sites.returns.invert(rollout.next_values, known)
    ends = rollout.terminated | rollout.truncated
    terminal = rollout.terminated if train.bootstrap_truncation else ends
    estimate = operators.advantages if agent.fused else generalized_advantages
    advantages = estimate(rewards, values, next_values, terminal, ends, rates.gamma, rates.gae_lambda)
    known["returns"] = returns = advantages + values
    spread = _variance(returns)
    explained_variance = torch.where(spread > 0, 1 - _variance(advantages) / spread, 0)

    head = [value for name, value in agent.named_parameters.items() if name.startswith("critic.head.")]
    before = torch.cat([x.flatten(1) for x in head], 1) if sites.returns.rescales else None
    targets = sites.returns.update_and_apply(returns, known, head)
    outputs = rollout.values
    if before is not None:  # a critic whose head was rescaled now gives the same values in new units
        rescaled = (torch.cat([x.flatten(1) for x in head], 1) != before).any(1)
        outputs = where_run(rescaled, sites.returns.apply(values, known, measured=False), outputs)
    if sites.td:
        sites.td.update((targets - outputs).flatten(1), known)

    advantages = sites.td.scale_advantages(sites.returns.scale_advantages(advantages.flatten(1)))
    advantages = sites.advantage.update_and_apply(advantages, known)
    acted = [x.flatten(1, 2) for x in (rollout.observations, rollout.actions, rollout.log_probabilities)]
    optional = outputs if train.value_clip else None, rewards if train.aux_coef else None, rollout.memories
    rest = [None if x is None else x.flatten(1, 2) for x in optional]
    encoded = sites.value.update_and_apply(targets.flatten(1), agent.known)
    return Batch._make([*acted, advantages, encoded, *rest]), known, explained_variance


def minibatches(batch: Batch, order: Tensor | None, train: Train) -> Iterator[Batch]:
    """One epoch's. `order` is `[runs, samples]`, or `[runs, envs]` for a recurrent policy's whole sequences."""
    if order is None:
        yield batch
        return
    runs, samples = batch.advantages.shape
    starts = torch.arange(runs, device=order.device)[:, None] * samples
    for rows in (order + starts).tensor_split(min(train.minibatches, order.shape[1]), 1):
        if train.recurrent:
            rows = (rows[:, None] + torch.arange(0, samples, train.num_envs, device=order.device)[:, None]).flatten(1)
        yield Batch._make(None if x is None else _take(x, rows) for x in batch)


def _take(x: Tensor, rows: Tensor) -> Tensor:
    return torch.unflatten(x.flatten(0, 1).index_select(0, rows.flatten()), 0, rows.shape)


def _variance(x: Tensor) -> Tensor:
    x = x.flatten(1)
    return (x - x.mean(1, keepdim=True)).square().mean(1)
