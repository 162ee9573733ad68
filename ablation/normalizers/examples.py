"""Made-up inputs for one run at any site, with the context that training would give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ablation.normalizers.protocol import Spec

# As a small network with one convolution has them.
_PARTS: dict[str, tuple[int, ...]] = {"shared": (96,), "actor": (64,), "critic": (48,)}
_PARAMETERS: dict[str, tuple[int, ...]] = {
    "shared.conv0.weight": (4, 2, 3, 3),
    "shared.conv0.bias": (4,),
    "actor.dense0.weight": (7, 5),
    "actor.dense0.bias": (7,),
    "actor.head.weight": (3, 7),
    "actor.head.bias": (3,),
    "critic.dense0.weight": (7, 5),
    "critic.dense0.bias": (7,),
    "critic.head.weight": (1, 7),
    "critic.head.bias": (1,),
}


@dataclass(frozen=True)
class Examples:
    """A kind of input: its sizes, and a function from standard normal values to its own."""

    description: str
    values: Callable[[Tensor], Tensor]
    time: int = 7
    envs: int = 3
    observation_shape: tuple[int, ...] = (5,)

    @property
    def spec(self) -> Spec:
        return Spec(observation_shape=self.observation_shape, num_envs=self.envs, parameter_shapes=_PARAMETERS)

    def draw(self, site: str, seed: int, *, by_part: bool = False) -> tuple[Any, dict[str, Any]]:
        """`x`, and the tensors of its `Context`."""
        generator, steps = torch.Generator().manual_seed(seed), (self.time, self.envs)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator)

        known: dict[str, Any] = {"gamma": torch.tensor(0.99)}
        if site == "observation":
            return self.values(normal(self.time * self.envs, *self.observation_shape)), known
        if site == "gradient":
            shapes = _PARTS if by_part else _PARAMETERS
            known["parameters"] = {name: normal(*shape) for name, shape in shapes.items()}
            return {name: self.values(normal(*shape)) for name, shape in shapes.items()}, known
        ends, x = normal(*steps), self.values(normal(*steps))
        known |= {"terminated": ends > 1, "truncated": ends < -1.5}
        if site != "reward":
            returns = x.clone() if site == "return" else self.values(normal(*steps))
            known |= {"rewards": self.values(normal(*steps)), "returns": returns}
        return x if site in ("reward", "return") else x.flatten(), known


ORDINARY = Examples("ordinary input", lambda z: 3 * z + 1)
AWKWARD = (
    Examples("constant input", lambda z: torch.full_like(z, 3)),
    Examples("all-zero input", torch.zeros_like),
    Examples("a single element", ORDINARY.values, time=1, envs=1, observation_shape=(1,)),
    Examples("input of size 1e12", lambda z: 1e12 * z.clamp(-1, 1)),
    Examples("constant input of size 1e12", lambda z: torch.full_like(z, -1e12)),
)
