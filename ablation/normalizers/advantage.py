"""Normalizers of the advantages in the policy's loss. `x` is `[samples]`."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor

from ablation.normalizers.moments import standardize
from ablation.normalizers.protocol import Context, Normalizer, State


@dataclass(frozen=True)
class Batch(Normalizer):
    """Standardize over the rollout.

    The variance divides by n - ddof; Stable-Baselines3 has `ddof = 1`.
    """

    site = "advantage"
    ddof: Annotated[int, Field(ge=0, le=1)] = 0

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        return standardize(x, self.ddof)


@dataclass(frozen=True)
class Minibatch(Batch):
    """Standardize over each minibatch."""

    per = "minibatch"


BUILT_IN: dict[str, type[Normalizer]] = {"batch": Batch, "minibatch": Minibatch}
