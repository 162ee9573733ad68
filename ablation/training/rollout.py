"""Collecting experience."""

from typing import NamedTuple

import torch
from torch import Tensor

from ablation.envs.interface import Envs
from ablation.networks.actor_critic import Maps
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
    maps: Maps  # empty unless the agent reuses them


@torch.no_grad()
def policy_step(agent: Agent, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor, Maps]:
    """Actions, their log-probabilities, values and any maps to reuse, for `[runs, envs, ...]` observations."""
    maps: Maps = {}
    policy, values = agent.network(agent.weights, agent.inputs(observations, acting=True), maps)
    actions = policy.sample(noise)
    return actions, policy.log_probability(actions), values, maps if agent.reuses_maps else {}


@torch.no_grad()
def collect(agent: Agent, envs: Envs, observations: Tensor, noise: Tensor) -> tuple[Rollout, Tensor]:
    """Play a step for each row of `noise`, from `observations`. Also returns the observations to go on from."""

    def value_of(observations: Tensor) -> Tensor:
        return agent.network.values(agent.weights, agent.inputs(observations, acting=True))

    rows, maps_by_step = [], []
    for step_noise in noise:
        actions, log_probabilities, values, maps = policy_step(agent, observations, step_noise)
        step = envs.step(actions)
        cut_values = values if step.cut_off is None else value_of(step.cut_off)
        outcome = step.rewards, step.terminated, step.truncated, step.finished, cut_values
        rows.append((observations, actions, log_probabilities, values, *outcome))
        maps_by_step.append(maps)
        observations = step.observations

    columns = [torch.stack(column, 1) for column in zip(*rows, strict=True)]
    maps = {name: torch.stack([each[name] for each in maps_by_step], 1) for name in maps_by_step[0]}
    rollout = Rollout._make([*columns, maps])
    following = torch.cat([rollout.values[:, 1:], value_of(observations)[:, None]], 1)
    return rollout._replace(next_values=torch.where(rollout.truncated, rollout.next_values, following)), observations
