"""Normalizers of the gradient, before each optimizer step. `x` maps parameter names to gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ablation.normalizers.protocol import Context, Normalizer, State
from ablation.study.checks import Positive

Gradients = dict[str, Tensor]


@dataclass(frozen=True)
class ClipNorm(Normalizer):
    """Scale the gradient down to a norm of at most max_norm.

    g min(1, max_norm / (|g| + 1e-6)), over all parameters or, with `joint = false`, over each of the actor,
    the critic and the shared torso.
    """

    site = "gradient"
    max_norm: Positive = 0.5
    joint: bool = True

    def apply(self, state: State, x: Gradients, context: Context) -> Gradients:
        parts: dict[str, list[str]] = {}
        for name in x:
            parts.setdefault("" if self.joint else name.partition(".")[0], []).append(name)
        clipped: Gradients = {}
        for names in parts.values():
            norm = torch.stack([x[name].square().sum() for name in names]).sum().sqrt()
            factor = (self.max_norm / (norm + 1e-6)).clamp_max(1)
            clipped |= {name: x[name] * factor for name in names}
        return clipped


BUILT_IN: dict[str, type[Normalizer]] = {"clip-norm": ClipNorm}
