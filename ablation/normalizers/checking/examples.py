"""Made-up inputs for one run at any site, with the context that training would give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ablation.normalizers.protocol import Spec
from ablation.study.sites import SITES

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
    observation_shape: tuple[int, ...] = (5,)  # its last side is also a layer's width
    episodes_end: bool = True

    @property
    def spec(self) -> Spec:
        shape = self.observation_shape
        return Spec(observation_shape=shape, num_envs=self.envs, parameter_shapes=_PARAMETERS, units=shape[-1])

    def draw(self, site: str, seed: int, *, by_part: bool = False) -> tuple[Any, dict[str, Any]]:
        """`x`, and the tensors of its `Context`."""
        generator, steps = torch.Generator().manual_seed(seed), (self.time, self.envs)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator)

        def by_name(values: Callable[[Tensor], Tensor] = torch.clone) -> dict[str, Tensor]:
            return {name: values(normal(*shape)) for name, shape in (_PARTS if by_part else _PARAMETERS).items()}

        x: Any
        match SITES[site].x:
            case "observations":
                x = self.values(normal(self.time * self.envs, *self.observation_shape))
            case "units":
                x = self.values(normal(self.time * self.envs, self.spec.units))
            case "steps":
                x = self.values(normal(*steps))
            case "samples":
                x = self.values(normal(*steps)).flatten()
            case "parameters":
                x = by_name(self.values)
        ends = normal(*steps) * self.episodes_end
        context: dict[str, Callable[[], Any]] = {
            "terminated": lambda: ends > 1,
            "truncated": lambda: ends < -1.5,
            "rewards": lambda: self.values(normal(*steps)),
            "returns": lambda: x.clone() if SITES[site].decodes else self.values(normal(*steps)),
            "parameters": by_name,
            "initial": by_name,
            "lr": lambda: {name: torch.tensor(1e-3) for name in x},
            "layer": lambda: "actor.dense0",
        }
        return x, {"gamma": torch.tensor(0.99)} | {name: context[name]() for name in SITES[site].context}


ORDINARY = Examples("ordinary input", lambda z: 3 * z + 1)
AWKWARD = (
    Examples("constant input", lambda z: torch.full_like(z, 3)),
    Examples("all-zero input", torch.zeros_like),
    Examples("a single element", ORDINARY.values, time=1, envs=1, observation_shape=(1,)),
    Examples("input of size 1e12", lambda z: 1e12 * z.clamp(-1, 1)),
    Examples("constant input of size 1e12", lambda z: torch.full_like(z, -1e12)),
)
