"""Plug-ins with one mistake each."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from ablation import Normalizer


class Reward(Normalizer):
    site = "reward"

    def apply(self, state, x, context):
        return x


class Counting(Reward):
    def init(self, spec):
        return {"count": torch.zeros(())}


class Item(Reward):
    def apply(self, state, x, context):
        return x / (1 + x.abs().max().item())


class MathRoot(Reward):
    def apply(self, state, x, context):
        return x / math.sqrt(1 + x.abs().max())


class Branches(Reward):
    def apply(self, state, x, context):
        return x / 2 if x.mean() > 0 else x


class Selects(Reward):
    def apply(self, state, x, context):
        return x - x[x > 0].sum()


class UsesNumpy(Reward):
    def apply(self, state, x, context):
        return torch.from_numpy(np.tanh(x.numpy()))


class Noisy(Reward):
    def apply(self, state, x, context):
        return x + torch.randn_like(x)


class Flattens(Reward):
    def apply(self, state, x, context):
        return x.flatten()


class ReturnsNothing(Counting):
    def update(self, state, x, context):
        state["count"] = state["count"] + 1


class Grows(Counting):
    def update(self, state, x, context):
        return {"count": x.mean(0)}


class PythonState(Reward):
    def init(self, spec):
        return {"count": 0}


class NoFloor(Reward):
    def apply(self, state, x, context):
        return x / x.std(correction=0)


class SampleStd(Reward):
    def apply(self, state, x, context):
        return x / (x.std() + 1e-8)


class Overflows(Reward):
    def apply(self, state, x, context):
        return x * x * x * x


class InPlace(Reward):
    def apply(self, state, x, context):
        x *= 0.5
        return x


class LearnsInApply(Counting):
    def apply(self, state, x, context):
        state["count"] += 1
        return x


class KeepsStateInSelf(Reward):
    calls = 1

    def update(self, state, x, context):
        self.calls += 1
        return state

    def apply(self, state, x, context):
        return x / self.calls


class Widens(Counting):
    def update(self, state, x, context):
        return {"count": state["count"] + x.double().mean()}


class WrongContext(Reward):
    def apply(self, state, x, context):
        return x - context.returns


class MakesCpuTensors(Reward):
    def apply(self, state, x, context):
        return x * torch.ones(x.shape)


class WrongInverse(Normalizer):
    site = "return"

    def apply(self, state, x, context):
        return x / 2

    def invert(self, state, x, context):
        return x / 2


class UnclampedInverse(WrongInverse):
    def apply(self, state, x, context):
        return x.asinh()

    def invert(self, state, x, context):
        return x.sinh()


class WrongHead(WrongInverse):
    def invert(self, state, x, context):
        return 2 * x

    def rescale_head(self, old, new, weight, bias):
        return weight / 2, bias


class Detaches(Normalizer):
    site = "td"

    def apply(self, state, x, context):
        return x.detach()


class DropsGradients(Normalizer):
    site = "gradient"

    def apply(self, state, x, context):
        return {name: x[name] for name in x if name.endswith("weight")}


@dataclass(frozen=True)
class Divides(Reward):
    by: float = 2.0

    def apply(self, state, x, context):
        return x / self.by


class LinesUpWithTheContext(Detaches):
    def apply(self, state, x, context):
        return x / (1 + context.returns.flatten().abs())


@dataclass(frozen=True)
class Asserts(Reward):
    size: int = 1

    def __post_init__(self):
        assert self.size > 0


class StartsFromOne(Normalizer):
    site = "reward"
    invariant_to = ("reward-scale",)

    def init(self, spec):
        return {"size": torch.ones(())}

    def update(self, state, x, context):
        return {"size": state["size"].lerp(x.abs().mean(), 0.5)}

    def apply(self, state, x, context):
        return x / state["size"].clamp_min(1e-8)


class MisspellsItsPromise(StartsFromOne):
    invariant_to = "reward_scale"


class ShiftsTheWrongWay(Normalizer):
    site = "observation"
    invariant_to = ("observation-shift",)

    def apply(self, state, x, context):
        return x + x.mean(0)
