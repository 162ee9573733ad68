"""Collecting experience."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ablation.envs.interface import Envs, Step
from ablation.networks.torso import Maps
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
    memories: Tensor | None = None  # what a recurrent policy had before each step


class Choice(NamedTuple):
    """Each is `[runs, envs, ...]`."""

    actions: Tensor
    log_probabilities: Tensor
    values: Tensor
    maps: Maps  # empty unless the agent reuses them
    memory: Tensor | None  # after this step, if the episode goes on


@torch.no_grad()
def policy_step(agent: Agent, observations: Tensor, noise: Tensor, memory: Tensor | None = None) -> Choice:
    """Act on `[runs, envs, ...]` raw observations."""
    maps: Maps = {}
    policy, values, _, states = agent.network(agent.weights, agent.inputs(observations, acting=True), maps, memory)
    actions = policy.sample(noise)
    if agent.network.recurrence:
        memory = agent.network.recurrence.remember(states, policy.encode(actions))
    return Choice(actions, policy.log_probability(actions), values, maps if agent.reuses_maps else {}, memory)


def forget(memory: Tensor | None, step: Step) -> Tensor | None:
    """Blank the memory wherever an episode has ended."""
    return None if memory is None else memory.masked_fill((step.terminated | step.truncated)[..., None], 0)


@torch.no_grad()
def collect(agent: Agent, envs: Envs, observations: Tensor, noise: Iterable[Tensor]) -> tuple[Rollout, Tensor]:
    """Play a step for each row of `noise`, or until there are `episodes_per_update` episodes.

    Also returns the observations to go on from. The agent's memory moves on with them.
    """

    def value_of(observations: Tensor, memory: Tensor | None) -> Tensor:
        return agent.network.values(agent.weights, agent.inputs(observations, acting=True), memory)

    rows, maps_by_step, memories = [], [], []
    awaited = agent.train.episodes_per_update
    for step_noise in noise:
        choice = policy_step(agent, observations, step_noise, agent.memory)
        step = envs.step(agent.playable(choice.actions))
        cut_values = choice.values if step.cut_off is None else value_of(step.cut_off, choice.memory)
        outcome = step.rewards, step.terminated, step.truncated, step.finished, cut_values
        rows.append((observations, choice.actions, choice.log_probabilities, choice.values, *outcome))
        maps_by_step.append(choice.maps)
        if agent.memory is not None:
            memories.append(agent.memory)
        observations, agent.memory = step.observations, forget(choice.memory, step)
        # There is one run and one environment then, and the host has to know when to stop.
        if awaited and not (awaited := awaited - int(step.finished)):
            break

    columns = [torch.stack(column, 1) for column in zip(*rows, strict=True)]
    maps = {name: torch.stack([each[name] for each in maps_by_step], 1) for name in maps_by_step[0]}
    rollout = Rollout._make([*columns, maps, torch.stack(memories, 1) if memories else None])
    following = torch.cat([rollout.values[:, 1:], value_of(observations, agent.memory)[:, None]], 1)
    return rollout._replace(next_values=torch.where(rollout.truncated, rollout.next_values, following)), observations
