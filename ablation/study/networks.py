"""What `[train]` may say of the network."""

from typing import Literal

Activation = Literal["tanh", "relu"]
Network = Literal["mlp", "small-cnn", "nature-cnn", "minatar-cnn"]
