"""A cohort's randomness, drawn on the host from each run's own generators before the device needs it."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from ablation.envs.interface import Saved, to_device
from ablation.streams import Stream, generator
from ablation.training.agent import Agent


class Noise:
    def __init__(self, seeds: Sequence[int], agent: Agent):
        self._actions = [generator(seed, Stream.ACTIONS) for seed in seeds]
        self._minibatches = [generator(seed, Stream.MINIBATCHES) for seed in seeds]
        self._agent = agent

    def for_actions(self, length: int) -> Tensor:
        """`[time, runs, envs, actions]`"""
        return action_noise(self._agent, self._actions, length, self._agent.train.num_envs)

    def step_by_step(self, most: int) -> Iterator[Tensor]:
        """The rows of `for_actions`, each drawn when it is needed, for a rollout whose length is not known."""
        return (self.for_actions(1)[0] for _ in range(most))

    def for_minibatches(self, length: int | None = None) -> Tensor | None:
        """Each epoch's order of the samples, `[epochs, runs, samples]`. A single minibatch needs none.

        A recurrent policy gets an order of the environments. `length` is the rollout's, if that varies.
        """
        train = self._agent.train
        if train.minibatches == 1:
            return None
        count = train.num_envs if train.recurrent else train.num_envs * length if length else train.batch
        ordered = np.tile(np.arange(count), (train.epochs, 1))
        orders = np.stack([stream.permuted(ordered, axis=1) for stream in self._minibatches], 1)
        return to_device(orders, self._agent.parameters.device)

    def save(self, run: int) -> Saved:
        states = [streams[run].bit_generator.state for streams in (self._actions, self._minibatches)]
        return {"generators": np.frombuffer(json.dumps(states).encode(), np.uint8)}  # their numbers have 128 bits

    def restore(self, saved: Sequence[Saved]) -> None:
        for run, actions, minibatches in zip(saved, self._actions, self._minibatches, strict=True):
            actions.bit_generator.state, minibatches.bit_generator.state = json.loads(run["generators"].tobytes())


def action_noise(agent: Agent, streams: Sequence[np.random.Generator], length: int, num_envs: int) -> Tensor:
    """`[time, runs, envs, actions]`"""
    distribution = agent.network.distribution
    draws = np.empty((len(streams), length, num_envs, agent.network.actions))
    for stream, own in zip(streams, draws, strict=True):
        distribution.draw(stream, own)
    return distribution.noise(to_device(draws, agent.parameters.device)).float().transpose(0, 1)
