"""Normalizers of the advantages in the policy's loss. `x` is `[samples]`."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from ablation.normalizers.moments import batch_moments, deviation, merge, running_moments, standardize, standardize_by
from ablation.normalizers.protocol import Context, Normalizer, Spec, State
from ablation.normalizers.transforms import percentile, saturate
from ablation.study.checks import Percent, Positive


@dataclass(frozen=True)
class Batch(Normalizer):
    """Standardize over the rollout.

    The variance divides by n - ddof; Stable-Baselines3 has `ddof = 1`.

    It undoes any scaling before it, `scale_advantage` included, and makes noise as large as signal once the policy has
    converged.
    """

    site = "advantage"
    invariant_to = ("reward-scale",)
    ddof: Annotated[int, Field(ge=0, le=1)] = 0

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return standardize(x, self.ddof)


@dataclass(frozen=True)
class Minibatch(Batch):
    """Standardize over each minibatch.

    Otherwise it is like `batch`. It comes last in a chain.
    """

    per = "minibatch"


@dataclass(frozen=True)
class Running(Normalizer):
    """Standardize over all advantages so far."""

    site = "advantage"
    invariant_to = ("reward-scale",)

    def init(self, spec: Spec) -> State:
        return running_moments()

    def update(self, state: State, x: Tensor, context: Context) -> State:
        return merge(state, x)

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return standardize_by(state, x)


@dataclass(frozen=True)
class Percentile(Normalizer):
    """Divide by the range of the returns, if that is above `floor`.

    DreamerV3 (Hafner et al. 2023): max(floor, hi - lo), where hi and lo are moving averages, from 0, of each rollout's
    `high` and `low` percentiles.

    The definition follows the authors' code. It does nothing until the averaged range passes the floor, which takes
    many updates.
    """

    site = "advantage"
    low: Percent = 5.0
    high: Percent = 95.0
    decay: Annotated[float, Field(ge=0, lt=1)] = 0.99
    floor: Positive = 1.0

    def __post_init__(self) -> None:
        if self.low >= self.high:
            raise ValueError(f"low must be below high, and they are {self.low:g} and {self.high:g}")

    def init(self, spec: Spec) -> State:
        return {"range": torch.zeros((), dtype=torch.float64)}

    def update(self, state: State, x: Tensor, context: Context) -> State:
        ordered = context.returns.flatten().sort().values
        count = torch.full_like(state["range"], len(ordered))
        spread = percentile(ordered, self.high, count) - percentile(ordered, self.low, count)
        return {"range": self.decay * state["range"] + (1 - self.decay) * spread}

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return saturate(x.double() / state["range"].clamp_min(self.floor))


@dataclass(frozen=True)
class ReturnStd(Normalizer):
    """Divide by the std of the rollout's returns.

    The definition is the original study's. A rollout whose returns are all equal is divided by 1e-8.
    """

    site = "advantage"

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return saturate(x.double() / deviation(batch_moments(context.returns.flatten())))


BUILT_IN: dict[str, type[Normalizer]] = {
    "batch": Batch,
    "minibatch": Minibatch,
    "running": Running,
    "percentile": Percentile,
    "return-std": ReturnStd,
}
