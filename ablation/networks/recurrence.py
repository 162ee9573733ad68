"""The LSTM, and the memory that a recurrent policy carries from step to step.

A memory is one vector per environment: a 1, the previous action if the policy is fed it, and each LSTM's hidden and
cell state. An episode starts from all zeros, so the leading value also tells where a stored sequence restarts.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ablation.networks.layers import pad_matrices
from ablation.networks.layout import Parameter, padded

Dense = Callable[[str, Tensor], Tensor]  # applies the layer of that name


class Recurrence:
    def __init__(self, parts: Sequence[str], size: int, actions: int):
        """`actions` is the length of the previous action's encoding, or 0 if it is not fed."""
        self.size, self._parts, self._actions = size, list(parts), actions
        self.memory_size = 1 + actions + 2 * size * len(parts)

    def parameters(self, part: str, features: int) -> list[Parameter]:
        """The gates are in torch's order: input, forget, cell, output."""
        return [
            Parameter(f"{part}.lstm_{source}.{kind}", shape, gain, fan_in=self.size, optional=True)
            for source, width in {"input": features + self._actions, "hidden": self.size}.items()
            for kind, shape, gain in [("weight", (4 * self.size, width), 1.0), ("bias", (4 * self.size,), 0.0)]
        ]

    def unroll(self, dense: Dense, part: str, x: Tensor, memories: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """The padded outputs and the last state, for `[runs, time x envs, features]` and each sample's memory.

        Only the first step's states are read, so the gradient flows through the whole sequence.
        """
        samples = x.shape[1]
        envs = samples // steps

        def by_step(x: Tensor) -> Sequence[Tensor]:
            return functional.pad(x.unflatten(1, (steps, envs)), (0, 0, 0, padded(envs) - envs)).unbind(1)

        inputs = pad_matrices(torch.cat([x, memories[..., 1 : 1 + self._actions]], -1))
        start = 1 + self._actions + 2 * self.size * self._parts.index(part)
        hidden, cell = pad_matrices(memories[:, :envs, start : start + 2 * self.size]).chunk(2, -1)
        # sigmoid(z) = (1 + tanh(z / 2)) / 2, since torch's own rounds differently at the end of a buffer.
        slopes = x.new_full((4, self.size), 0.5)
        slopes[2] = 1
        outputs = []
        projected = by_step(dense(f"{part}.lstm_input", inputs)[:, :samples])
        for from_input, continuing in zip(projected, by_step(memories[..., :1]), strict=True):
            gates = ((from_input + dense(f"{part}.lstm_hidden", hidden * continuing)) * slopes.flatten()).tanh()
            write, keep, _, show = (0.5 * gates + 0.5).chunk(4, -1)
            cell = keep * cell * continuing + write * gates.chunk(4, -1)[2]
            hidden = show * cell.tanh()
            outputs.append(hidden)
        sequence = torch.stack(outputs, 1)[:, :, :envs].flatten(1, 2)
        return pad_matrices(sequence), torch.cat([hidden, cell], -1)[:, :envs]

    def remember(self, states: Sequence[Tensor], encoded_actions: Tensor) -> Tensor:
        """The memory after a step, from each part's state."""
        return torch.cat([torch.ones_like(states[0][..., :1]), encoded_actions[..., : self._actions], *states], -1)
