"""A cohort's randomness, drawn on the host from each run's own generators before the device needs it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ablation.streams import Stream, generator
from ablation.training.agent import Agent


class Noise:
    def __init__(self, seeds: Sequence[int], agent: Agent):
        self._actions = [generator(seed, Stream.ACTIONS) for seed in seeds]
        self._minibatches = [generator(seed, Stream.MINIBATCHES) for seed in seeds]
        self._agent = agent

    def for_actions(self, length: int) -> Tensor:
        """`[time, runs, envs, actions]`"""
        network = self._agent.network
        shape = (length, self._agent.train.num_envs, network.actions)
        draws = np.stack([network.distribution.noise(stream, shape) for stream in self._actions], 1)
        return torch.from_numpy(draws.astype(np.float32)).to(self._agent.parameters.device)

    def for_minibatches(self) -> Tensor | None:
        """Each epoch's order of the samples, `[epochs, runs, samples]`. A single minibatch needs none."""
        train = self._agent.train
        if train.minibatches == 1:
            return None
        ordered = np.tile(np.arange(train.batch), (train.epochs, 1))
        orders = np.stack([stream.permuted(ordered, axis=1) for stream in self._minibatches], 1)
        return torch.from_numpy(orders).to(self._agent.parameters.device)
