"""The two halves of an iteration, as a device runs them fastest: eagerly, or from CUDA graphs."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ablation.envs.interface import Envs
from ablation.envs.tensor import TensorEnvs
from ablation.training import graphs
from ablation.training.agent import Agent
from ablation.training.graphs import Graphed, Recorder, Slot
from ablation.training.rollout import Rollout, collect, policy_step
from ablation.training.update import update

Play = Callable[[Tensor, Iterable[Tensor]], tuple[Rollout, Tensor]]
Learn = Callable[[Rollout, Tensor | None, float], Tensor]


class Routines(NamedTuple):
    play: Play  # `collect`, for this agent and its environments
    learn: Learn  # `update`, for this agent


def routines(agent: Agent, envs: Envs) -> Routines:
    """Call this after any restoring, since a graph keeps to the tensors that it finds."""
    record = graphs.recorder_for(agent.parameters.device)
    if record is None:
        return Routines(partial(collect, agent, envs), partial(update, agent))
    # With whole episodes every rollout has another length, so only the policy step repeats.
    fixed = agent.train.rollout is not None
    watched: list[Slot] = [(stage, "state") for stage in agent.sites.observation.stages]
    if fixed and isinstance(envs, TensorEnvs):
        play = _whole_rollout(agent, envs, record, watched)
    else:
        play = partial(
            collect, agent, envs, act=Graphed("The policy step", partial(policy_step, agent), record, watched)
        )
    return Routines(play, _update(agent, record) if fixed else partial(update, agent))


def _whole_rollout(agent: Agent, envs: TensorEnvs, record: Recorder, watched: list[Slot]) -> Play:
    def rollout(observations: Tensor, noise: Tensor, starts: Tensor) -> tuple[Rollout, Tensor]:
        with envs.restarting_from(starts):
            return collect(agent, envs, observations, noise)

    graphed = Graphed("The rollout", rollout, record, [*watched, (agent, "memory"), (envs, "state"), (envs, "age")])

    def play(observations: Tensor, noise: Iterable[Tensor]) -> tuple[Rollout, Tensor]:
        assert isinstance(noise, Tensor)
        return graphed(observations, noise, envs.draw_starts(len(noise)))

    return play


def _update(agent: Agent, record: Recorder) -> Learn:
    stages = [stage for chains in agent.sites for stage in chains.stages]
    buffers = [agent.parameters, *agent.optimizer.state.values(), *(stage.sums for stage in stages)]
    graphed = Graphed("The update", partial(update, agent), record, [(stage, "state") for stage in stages], buffers)

    def learn(rollout: Rollout, orders: Tensor | None, remaining: float) -> Tensor:
        return graphed(rollout, orders, torch.full((), remaining, device=agent.parameters.device))

    return learn
