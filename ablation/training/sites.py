"""A cohort's normalizers, sorted into the places where the loop calls them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ablation.networks.layout import Layout
from ablation.normalizers.catalogue import build
from ablation.normalizers.chain import Chains, Link
from ablation.normalizers.protocol import Context, Normalizer, Spec, State, defines, takes_parts
from ablation.study.specs import RunSpec


class Sites:
    def __init__(self, runs: Sequence[RunSpec], spec: Spec, layout: Layout, device: torch.device):
        digests = [run.settings.digest() for run in runs]
        built = {digest: _links(run, layout) for digest, run in dict(zip(digests, runs, strict=True)).items()}
        links = [built[digest] for digest in digests]

        def chains(site: str, per: str = "rollout") -> Chains:
            chosen = [[link for link in run.get(site, []) if link.normalizer.per == per] for run in links]
            return Chains(chosen, spec, device)

        self.observation = chains("observation")
        self.reward = chains("reward")
        self.returns = chains("return")
        self.td = chains("td")
        self.advantage = chains("advantage")
        self.minibatch_advantage = chains("advantage", per="minibatch")
        self.gradient = chains("gradient")

    def __iter__(self) -> Iterator[Chains]:
        return iter(vars(self).values())


def _links(run: RunSpec, layout: Layout) -> dict[str, list[Link]]:
    links: dict[str, list[Link]] = {}
    seen: Counter[str] = Counter()
    for site, chain in run.settings.normalizers.items():
        for use in chain:
            normalizer = build(site, use, run.sources)
            if site == "gradient":
                normalizer = _ByName(normalizer, layout)
            label = f"{site}.{use.use.rpartition(':')[2]}"
            seen[label] += 1
            links.setdefault(site, []).append(Link(label if seen[label] == 1 else f"{label}#{seen[label]}", normalizer))
    return links


@dataclass(frozen=True)
class _ByName(Normalizer):
    """Shows a gradient normalizer the flat gradient as a dict by parameter name."""

    site = "gradient"
    inner: Normalizer
    layout: Layout

    def __post_init__(self) -> None:
        # Only the optional methods that `inner` has, since the chain pays for each one that is defined.
        for method, by_name in {"update": self._update, "was_clipped": self._was_clipped}.items():
            if defines(self.inner, method):
                object.__setattr__(self, method, by_name)

    def init(self, spec: Spec) -> State:
        return self.inner.init(spec)

    def apply(self, state: State, x: Tensor, context: Context) -> Tensor:
        pieces = self._split(x)
        result = self.inner.apply(state, pieces, self._named(context))
        return (
            torch.cat([result[part] for part in pieces])
            if takes_parts(type(self.inner))
            else self.layout.flatten(result)
        )

    def _update(self, state: State, x: Tensor, context: Context) -> State:
        return self.inner.update(state, self._split(x), self._named(context))

    def _was_clipped(self, x: Tensor, y: Tensor) -> Tensor:
        return self.inner.was_clipped(self._split(x), self._split(y))

    def _split(self, flat: Tensor) -> dict[str, Tensor]:
        if takes_parts(type(self.inner)):
            return self.layout.parts(flat)
        # Matrices are stored transposed, and a plug-in may call `view`.
        return {name: value.contiguous() for name, value in self.layout.named(flat).items()}

    def _named(self, context: Context) -> Context:
        known = vars(context)
        return Context(**known | {"parameters": self._split(known["parameters"])})
