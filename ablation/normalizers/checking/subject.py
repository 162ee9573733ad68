"""A plug-in under test, called as training calls it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from ablation.normalizers.checking.examples import ORDINARY, Examples
from ablation.normalizers.protocol import Context, Normalizer, State, defines
from ablation.study.sites import SITES

ROLLOUTS = 3


@dataclass(frozen=True)
class Subject:
    make: Callable[[], Normalizer]
    site: str
    by_part: bool
    shape: tuple[int, ...] | None  # of an observation, if only one will do

    def fit(self, examples: Examples = ORDINARY) -> Examples:
        return replace(examples, observation_shape=self.shape or examples.observation_shape)

    def draw(self, seed: int, examples: Examples = ORDINARY) -> tuple[Any, dict[str, Any]]:
        return self.fit(examples).draw(self.site, seed, by_part=self.by_part)

    def trained(self, examples: Examples = ORDINARY, seed: int = 0) -> tuple[Normalizer, State]:
        """A new instance, and its state after a few rollouts."""
        normalizer = self.make()
        state = normalizer.init(self.fit(examples).spec)
        for rollout in range(ROLLOUTS):
            state = call(normalizer.update, state, *self.draw(seed + rollout, examples))
        return normalizer, state

    def methods(self, normalizer: Normalizer) -> list[Callable[..., Any]]:
        """Those that take a state, `x` and a context."""
        inverts = SITES[self.site].decodes and not SITES[self.site].is_head
        return [normalizer.update, normalizer.apply, *([normalizer.invert] if inverts else [])]

    def outputs(self, normalizer: Normalizer, state: State, x: Any, known: dict[str, Any]) -> dict[str, Any]:
        """What each method that training calls gives for one rollout."""
        new = call(normalizer.update, state, x, known)
        outputs = {"update": new, "apply": call(normalizer.apply, new, x, known)}
        site = SITES[self.site]
        if site.in_network and not site.is_head:
            outputs["apply, when acting,"] = call(normalizer.apply, new, x, known, acting=True)
        if site.is_head:
            head = torch.ones_like(outputs["apply"]).cumsum(-1).cos()  # any outputs will do
            outputs["invert"] = call(normalizer.invert, new, head, known)
            outputs["loss"] = normalizer.loss(new, head, outputs["apply"])
        elif site.decodes:
            outputs["invert"] = call(normalizer.invert, new, x, known)
            if defines(normalizer, "rescale_head"):
                outputs["rescale_head"] = normalizer.rescale_head(state, new, x.new_ones(1, 4), x.new_ones(1))
        if site.for_critic and (scale := normalizer.advantage_scale(new)) is not None:
            outputs["advantage_scale"] = 1 / scale
        if defines(normalizer, "was_clipped"):
            outputs["was_clipped"] = normalizer.was_clipped(x, outputs["apply"])
        if defines(normalizer, "at_floor") and (floored := normalizer.at_floor(new)) is not None:
            outputs["at_floor"] = floored
        return outputs


def call(method: Callable[..., Any], state: State, x: Any, known: dict[str, Any], acting: bool = False) -> Any:
    if method.__name__ == "invert":  # the returns are computed from what it gives
        known = {name: known[name] for name in known if name != "returns"}
    return method(state, x, Context(acting=acting, **known))
