"""Normalizers of the rewards that the learner sees. `x` is `[time, envs]`. Recorded scores stay raw."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ablation.normalizers.moments import EPSILON, merge, running_moments, standardize
from ablation.normalizers.protocol import Context, Normalizer, Spec, State
from ablation.study.checks import Positive


@dataclass(frozen=True)
class ReturnScale(Normalizer):
    """Divide by the running std of a discounted sum of rewards, and clip.

    u = gamma u + r in each environment, zeroed after every episode end; r / sqrt(Var u + 1e-8) within
    +-limit, as Stable-Baselines3's VecNormalize does.
    """

    site = "reward"
    limit: Positive = 10.0

    def init(self, spec: Spec) -> State:
        return running_moments() | {"sum": torch.zeros(spec.num_envs, dtype=torch.float64)}

    def update(self, state: State, x: Tensor, context: Context) -> State:
        total, gamma, totals = state["sum"], context.gamma.double(), []
        for reward, end in zip(x.double(), context.ends, strict=True):
            totals.append(gamma * total + reward)
            total = totals[-1].masked_fill(end, 0)
        return merge(state, torch.cat(totals)) | {"sum": total}

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return (x / (state["variance"] + EPSILON).sqrt().float()).clamp(-self.limit, self.limit)


@dataclass(frozen=True)
class Batch(Normalizer):
    """Standardize over the rollout. This erases a constant reward, such as CartPole's."""

    site = "reward"

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return standardize(x)


@dataclass(frozen=True)
class Sign(Normalizer):
    """Keep only the sign: -1, 0 or 1."""

    site = "reward"

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        # Unlike torch.sign, this passes a NaN on, so that the run is recorded as diverged.
        return torch.where(x.isnan(), x, x.sign())


@dataclass(frozen=True)
class Clip(Normalizer):
    """Clip to +-limit."""

    site = "reward"
    limit: Positive = 1.0

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return x.clamp(-self.limit, self.limit)


BUILT_IN: dict[str, type[Normalizer]] = {
    "return-scale": ReturnScale,
    "batch": Batch,
    "sign": Sign,
    "clip": Clip,
}
