"""Collecting experience."""

from collections.abc import Callable, Iterable
from functools import partial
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
    points: Tensor | None = None  # as `Step` has these two
    info: Tensor | None = None


class Choice(NamedTuple):
    """Each is `[runs, envs, ...]`."""

    actions: Tensor
    log_probabilities: Tensor
    appraisal: Tensor  # the values or, if the critic waits for the end of the rollout, its inputs
    maps: Maps  # empty unless the agent reuses them
    memory: Tensor | None  # after this step, if the episode goes on


@torch.no_grad()
def policy_step(agent: Agent, observations: Tensor, noise: Tensor, memory: Tensor | None = None) -> Choice:
    """Act on `[runs, envs, ...]` raw observations."""
    network, inputs = agent.network, agent.inputs(observations, acting=True)
    maps: Maps | None = {} if agent.reuses_maps else None
    features = agent.features(acting=True)
    if network.critic_waits:
        policy, appraisal = network.policy(agent.weights, inputs, maps, features), inputs
    else:
        policy, outputs, _, states = network(agent.weights, inputs, maps, memory, 1, features)
        appraisal = agent.values(outputs)
    actions, log_probabilities = policy.act(noise)
    if network.recurrence:
        memory = network.recurrence.remember(states, policy.encode(actions))
    return Choice(actions, log_probabilities, appraisal, maps or {}, memory)


def forget(memory: Tensor | None, step: Step) -> Tensor | None:
    """Blank the memory wherever an episode has ended."""
    return None if memory is None else memory.masked_fill((step.terminated | step.truncated)[..., None], 0)


@torch.no_grad()
def collect(
    agent: Agent, envs: Envs, observations: Tensor, noise: Iterable[Tensor], act: Callable[..., Choice] | None = None
) -> tuple[Rollout, Tensor]:
    """Play a step for each row of `noise`, or until there are `episodes_per_update` episodes.

    Also returns the observations to go on from. The agent's memory moves on with them. `act` may stand in for
    this agent's `policy_step`.
    """
    network, act = agent.network, act or partial(policy_step, agent)
    cuts = _Cuts(agent, envs.time_limit or 1)
    rows, maps_by_step, optional = [], [], []
    awaited = agent.train.episodes_per_update
    for step_noise in noise:
        choice = act(observations, step_noise, agent.memory)
        step = envs.step(agent.playable(choice.actions))
        cuts.add(step, choice.memory)
        outcome = step.rewards, step.terminated, step.truncated, step.finished
        rows.append((observations, choice.actions, choice.log_probabilities, choice.appraisal, *outcome))
        maps_by_step.append(choice.maps)
        optional.append((agent.memory, step.points, step.info))
        observations, agent.memory = step.observations, forget(choice.memory, step)
        # There is one run and one environment then, and the host has to know when to stop.
        if awaited and not (awaited := awaited - int(step.finished)):
            break

    columns = [torch.stack(column, 1) for column in zip(*rows, strict=True)]
    maps = {name: torch.stack([each[name] for each in maps_by_step], 1) for name in maps_by_step[0]}
    rest = [None if column[0] is None else torch.stack(column, 1) for column in zip(*optional, strict=True)]
    rollout = Rollout._make([*columns, cuts.values(), maps, *rest])
    if network.critic_waits:
        rollout = _with_values(agent, rollout)
    following = torch.cat([rollout.values[:, 1:], _value(agent, observations, agent.memory)[:, None]], 1)
    return rollout._replace(next_values=torch.where(rollout.truncated, rollout.next_values, following)), observations


class _Cuts:
    """The values of the states at which a time limit cut an episode off.

    An environment is cut at most once in `window` steps, so one pass of the critic serves that many.
    """

    def __init__(self, agent: Agent, window: int):
        self._agent, self._window = agent, window
        self._values: list[Tensor] = []
        self._steps = 0
        self._observations: Tensor | None = None
        self._memory: Tensor | None = None

    def add(self, step: Step, memory: Tensor | None) -> None:
        if self._steps == self._window:
            self._close()
        self._steps, self._shape = self._steps + 1, step.truncated.shape
        self._observations = _where_cut(step, step.cut_off, self._observations)
        self._memory = _where_cut(step, memory, self._memory)

    def values(self) -> Tensor:
        """`[runs, time, envs]`, which means something only where a step was truncated."""
        self._close()
        return torch.cat(self._values, 1)

    def _close(self) -> None:
        if self._observations is None:
            values = self._agent.parameters.new_zeros(self._shape)
        else:
            values = _value(self._agent, self._observations, self._memory)
        self._values.append(values[:, None].expand(-1, self._steps, -1))
        self._steps, self._observations, self._memory = 0, None, None


def _where_cut(step: Step, new: Tensor | None, old: Tensor | None) -> Tensor | None:
    if new is None or old is None:
        return new
    return torch.where(step.truncated.view(*step.truncated.shape, *[1] * (new.ndim - 2)), new, old)


def _value(agent: Agent, observations: Tensor, memory: Tensor | None) -> Tensor:
    inputs, features = agent.inputs(observations, acting=True), agent.features(acting=True)
    return agent.values(agent.network.values(agent.weights, inputs, memory, None, features))


def _with_values(agent: Agent, rollout: Rollout) -> Rollout:
    """Turn the critic's inputs into values. One pass over a whole rollout costs far less than one a step."""
    steps = rollout.truncated.shape
    maps: Maps | None = {} if agent.reuses_maps else None
    outputs = agent.network.values(agent.weights, rollout.values.flatten(1, 2), None, maps, agent.features(acting=True))
    values = agent.values(outputs).reshape(steps)
    reused = {name: torch.unflatten(x, 1, steps[1:]) for name, x in (maps or {}).items()}
    return rollout._replace(values=values, maps=rollout.maps | reused)
