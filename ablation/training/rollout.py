"""Collecting experience."""

from typing import NamedTuple

import torch
from torch import Tensor

from ablation.envs.interface import Envs
from ablation.training.agent import Agent


class Rollout(NamedTuple):
    """Each is `[runs, time, envs, ...]`. Values are the critic's output, which the return site may decode."""

    observations: Tensor  # raw: frames stay bytes
    actions: Tensor  # as sampled, before any clipping to bounds
    log_probabilities: Tensor
    values: Tensor
    rewards: Tensor  # raw, float64
    terminated: Tensor
    truncated: Tensor
    finished: Tensor
    next_values: Tensor  # of the state that the step reached, unless that is terminal


@torch.no_grad()
def policy_step(agent: Agent, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Actions, their log-probabilities and values, for `[runs, envs, ...]` observations."""
    policy, values = agent.network(agent.weights, agent.inputs(observations, acting=True))
    actions = policy.sample(noise)
    return actions, policy.log_probability(actions), values


@torch.no_grad()
def collect(agent: Agent, envs: Envs, observations: Tensor, noise: Tensor) -> tuple[Rollout, Tensor]:
    """Play a step for each row of `noise`, from `observations`. Also returns the observations to go on from."""

    def value_of(observations: Tensor) -> Tensor:
        return agent.network.values(agent.weights, agent.inputs(observations, acting=True))

    rows, cut_values = [], []
    for step_noise in noise:
        actions, log_probabilities, values = policy_step(agent, observations, step_noise)
        step = envs.step(actions)
        outcome = step.rewards, step.terminated, step.truncated, step.finished
        rows.append((observations, actions, log_probabilities, values, *outcome))
        cut_values.append(values if step.cut_off is None else value_of(step.cut_off))
        observations = step.observations

    columns = [torch.stack(column, 1) for column in zip(*rows, strict=True)]
    rollout = Rollout._make([*columns, torch.stack(cut_values, 1)])
    following = torch.cat([rollout.values[:, 1:], value_of(observations)[:, None]], 1)
    return rollout._replace(next_values=torch.where(rollout.truncated, rollout.next_values, following)), observations
