"""Normalizers of the critic's target. `x` is `[time, envs]`, and `invert` decodes the critic's output."""

from dataclasses import dataclass

from torch import Tensor

from ablation.normalizers.moments import batch_moments, deviation, unit_moments
from ablation.normalizers.protocol import Context, Normalizer, Spec, State


@dataclass(frozen=True)
class Batch(Normalizer):
    """Standardize the critic's targets over the rollout.

    The next rollout's values are decoded with the same mean and std. `center = false` only scales.
    """

    site = "return"
    center: bool = True

    def init(self, spec: Spec) -> State:
        return unit_moments()

    def update(self, state: State, x: Tensor, context: Context) -> State:
        return batch_moments(x.flatten())

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return ((x.double() - self.center * state["mean"]) / deviation(state)).float()

    def invert(self, state: State, x: Tensor, context: Context) -> Tensor:
        return (x.double() * deviation(state) + self.center * state["mean"]).float()


BUILT_IN: dict[str, type[Normalizer]] = {"batch": Batch}
