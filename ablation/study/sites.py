"""The places in an update where a normalizer can stand, and what it receives at each."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Site:
    """For one run, `x` is one of these:

    observations  `[samples, *observation_shape]`
    units         `[samples, units]`, a layer's output before its activation
    steps         `[time, envs]`
    samples       `[samples]`
    parameters    a dict with a tensor for each of the network's parameters
    """

    x: Literal["observations", "units", "steps", "samples", "parameters"]
    context: tuple[str, ...] = ()  # beside `gamma` and `acting`
    in_network: bool = False  # it is part of the network's forward pass, and so of a saved agent
    in_loss: bool = False  # a gradient flows through it
    for_critic: bool = False
    reshapes: bool = False  # `apply` may change every axis but the first
    decodes: bool = False  # `invert` is required, to read the critic's output
    is_head: bool = False  # it defines the critic's last layer and loss, so an arm has at most one


_ENDS = ("terminated", "truncated")
_ROLLOUT = (*_ENDS, "rewards", "returns")

SITES = {
    "observation": Site("observations", in_network=True, reshapes=True),
    "features": Site("units", ("layer",), in_network=True, in_loss=True),
    "reward": Site("steps", _ENDS),
    "return": Site("steps", _ROLLOUT, for_critic=True, decodes=True),
    "value": Site("samples", in_network=True, in_loss=True, for_critic=True, reshapes=True, decodes=True, is_head=True),
    "td": Site("samples", _ROLLOUT, in_loss=True, for_critic=True),
    "advantage": Site("samples", _ROLLOUT),
    "gradient": Site("parameters", ("parameters",)),
    "weights": Site("parameters", ("initial", "lr")),
}
