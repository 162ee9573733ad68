"""What `[train]` may say of the network."""

from typing import Annotated, Literal

from pydantic import AfterValidator
from pydantic_core import PydanticCustomError

NETWORKS = ("mlp", "small-cnn", "nature-cnn", "minatar-cnn")


def is_users(network: str) -> bool:
    """Whether it names code, as `file.py:Torso` does."""
    return ":" in network


def _known(network: str) -> str:
    if network not in NETWORKS and not is_users(network):
        raise PydanticCustomError("network", f"must be {', '.join(map(repr, NETWORKS))} or your own 'file.py:Name'")
    return network


Activation = Literal["tanh", "relu", "elu", "gelu", "silu"]
Network = Annotated[str, AfterValidator(_known)]
