"""A normalizer of one's own. Test it with `ablate check rms_reward.py:RmsReward`; plug-in.toml trains with it."""

from dataclasses import dataclass

import torch

from ablation import Context, Normalizer, Spec, State


@dataclass(frozen=True)
class RmsReward(Normalizer):
    """Divide rewards by the root of a moving average of their square."""

    site = "reward"
    rate: float = 0.01

    def init(self, spec: Spec) -> State:
        return {"square": torch.ones(())}

    def update(self, state: State, x: torch.Tensor, context: Context) -> State:
        return {"square": state["square"].lerp(x.square().mean(), self.rate)}

    def apply(self, state: State, x: torch.Tensor, context: Context) -> torch.Tensor:
        return x / state["square"].sqrt().clamp_min(1e-2)
