"""Normalizers of the critic's target. `x` is `[time, envs]`, and `invert` decodes the critic's output."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from ablation.normalizers.moments import batch_moments, deviation, merge, running_moments, unit_moments
from ablation.normalizers.protocol import Context, Normalizer, Spec, State
from ablation.normalizers.transforms import hyperbolic, hyperbolic_inverse, saturate, symexp, symlog


@dataclass(frozen=True)
class Batch(Normalizer):
    """Standardize the critic's targets over the rollout.

    The next rollout's values are decoded with the same mean and std. `center = false` only scales. With
    `decode = false` the critic's output is used as if it were in reward units, which is a mistake that papers make.
    """

    site = "return"
    center: bool = True
    decode: bool = True

    def init(self, spec: Spec) -> State:
        return unit_moments()

    def update(self, state: State, x: Tensor, context: Context) -> State:
        return batch_moments(x.flatten())

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return saturate((x.double() - self.center * state["mean"]) / deviation(state))

    def invert(self, state: State, x: Tensor, context: Context) -> Tensor:
        return saturate(x.double() * deviation(state) + self.center * state["mean"]) if self.decode else x


@dataclass(frozen=True)
class Running(Batch):
    """Standardize the critic's targets over all of them so far."""

    def init(self, spec: Spec) -> State:
        return running_moments()

    def update(self, state: State, x: Tensor, context: Context) -> State:
        return merge(state, x.flatten())


@dataclass(frozen=True)
class PopArt(Normalizer):
    """PopArt: standardize the targets by moving moments, and rescale the critic's head so that V is unchanged.

    Van Hasselt et al. 2016. `rate` is per sample, so its meaning does not change with the size of a rollout.
    """

    site = "return"
    rate: Annotated[float, Field(gt=0, le=1)] = 3e-4
    scale_advantage: bool = True

    def init(self, spec: Spec) -> State:
        return {"mean": torch.zeros((), dtype=torch.float64), "square": torch.ones((), dtype=torch.float64)}

    def update(self, state: State, x: Tensor, context: Context) -> State:
        kept, x = (1 - self.rate) ** x.numel(), x.double()
        return {
            "mean": kept * state["mean"] + (1 - kept) * x.mean(),
            "square": kept * state["square"] + (1 - kept) * x.square().mean(),
        }

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return saturate((x.double() - state["mean"]) / _sigma(state))

    def invert(self, state: State, x: Tensor, context: Context) -> Tensor:
        return saturate(x.double() * _sigma(state) + state["mean"])

    def rescale_head(self, old: State, new: State, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        ratio = _sigma(old) / _sigma(new)
        shift = (old["mean"] - new["mean"]) / _sigma(new)
        return saturate(weight.double() * ratio), saturate(bias.double() * ratio + shift)

    def advantage_scale(self, state: State) -> Tensor | None:
        return _sigma(state).float() if self.scale_advantage else None


def _sigma(state: State) -> Tensor:
    return (state["square"] - state["mean"].square()).clamp(1e-8, 1e12).sqrt()


@dataclass(frozen=True)
class Symlog(Normalizer):
    """Have the critic predict sign(G) ln(1 + |G|)."""

    site = "return"

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return symlog(x)

    def invert(self, state: State, x: Tensor, context: Context) -> Tensor:
        return symexp(x)


@dataclass(frozen=True)
class Hyperbolic(Normalizer):
    """Have the critic predict sign(G) (sqrt(|G| + 1) - 1) + 0.001 G."""

    site = "return"

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return hyperbolic(x)

    def invert(self, state: State, x: Tensor, context: Context) -> Tensor:
        return hyperbolic_inverse(x)


BUILT_IN: dict[str, type[Normalizer]] = {
    "batch": Batch,
    "running": Running,
    "popart": PopArt,
    "symlog": Symlog,
    "hyperbolic": Hyperbolic,
}
