"""Everything that, with a seed, determines a run."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ablation.errors import InputError
from ablation.study.checks import Count, Fraction, Natural, NonNegative, Positive, Table

ALGOS = ("a2c", "ppo")
SITES = ("observation", "reward", "return", "td", "advantage", "gradient")
_C_INT = Field(le=2**30)  # the emulator counts in 32 bits


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Train(_Frozen):
    """The `[train]` table. The defaults here are PPO's on vectors; `resolve_train` has the others.

    A new key's default must be how runs behaved without it: stored settings are read through this class.
    """

    num_envs: Count = 4
    rollout: Count = 128
    episodes_per_update: Count | None = None
    epochs: Count = 4
    minibatches: Count = 4
    optimizer: Literal["adam", "rmsprop"] = "adam"
    optimizer_eps: Positive = 1e-5
    lr: NonNegative = 2.5e-4
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    entropy_coef: NonNegative = 0.01
    value_coef: NonNegative = 0.5
    clip: Positive | None = 0.2
    bootstrap_truncation: bool = True
    network: Literal["mlp", "small-cnn", "nature-cnn"] = "mlp"
    hidden: list[Count] = [64, 64]
    shared: bool = False

    @property
    def batch(self) -> int:
        """Agent steps in one rollout."""
        return self.num_envs * self.rollout


class Atari(_Frozen):
    """The `[atari]` table: the emulator protocol."""

    sticky_actions: Fraction = 0.25
    frame_skip: Annotated[Count, _C_INT] = 4
    frame_stack: Annotated[Count, _C_INT] = 4
    max_frames: Annotated[Count, _C_INT] = 108_000
    noops: Annotated[Natural, _C_INT] = 0
    fire_reset: bool = False
    life_loss: bool = False
    full_action_space: bool = False


class Use(_Frozen):
    """One normalizer in a chain: its name and options."""

    use: str
    options: dict[str, JsonValue] = {}

    def __str__(self) -> str:
        options = ", ".join(f"{key}={json.dumps(value)}" for key, value in self.options.items())
        return f"{self.use}({options})" if options else self.use


class Settings(_Frozen):
    """A run's resolved settings, as run.json stores them."""

    steps: int
    train: Train
    atari: Atari | None = None
    normalizers: dict[str, list[Use]] = {}
    sources: dict[str, str] = {}

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()

    def differences(self, other: "Settings") -> dict[str, tuple[Any, Any]]:
        """Each setting that differs, by its key, with this one's value and then `other`'s."""
        ours, theirs = self._flat(), other._flat()
        pairs = {key: (ours.get(key), theirs.get(key)) for key in ours | theirs}
        return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}

    def _flat(self) -> Table:
        return {
            "steps": self.steps,
            **{f"train.{key}": value for key, value in self.train},
            **{f"atari.{key}": value for key, value in self.atari or ()},
            **{site: " -> ".join(map(str, chain)) for site, chain in self.normalizers.items()},
            **{f"source of {name}": digest[:12] for name, digest in self.sources.items()},
        }


_A2C: Table = {"rollout": 5, "epochs": 1, "minibatches": 1}
_PIXELS: Table = {"num_envs": 16, "network": "small-cnn", "shared": True}
_DEFAULTS: dict[tuple[str, bool], Table] = {
    ("ppo", False): {},
    ("ppo", True): _PIXELS | {"rollout": 64, "epochs": 3, "lr": 5e-4},
    ("a2c", False): _A2C | {"num_envs": 8, "gae_lambda": 1.0, "optimizer": "rmsprop", "lr": 7e-4, "entropy_coef": 0.0},
    ("a2c", True): _A2C | _PIXELS,
}
_HIDDEN = {"mlp": [64, 64], "small-cnn": [256], "nature-cnn": [512]}


def resolve_train(algo: str, given: Table, *, pixels: bool) -> Train:
    """The `given` settings over the defaults of `algo` for pixel or vector observations."""
    values = _DEFAULTS[algo, pixels] | given
    values.setdefault("hidden", _HIDDEN[values.get("network", "mlp")])
    if algo == "a2c":
        values["clip"] = None  # A2C has no ratio to clip, and its manifest should not say otherwise.
    train = Train(**values)
    if train.minibatches > train.batch:
        raise InputError(
            f"train.minibatches is {train.minibatches}, but a rollout has only {train.batch} steps (num_envs x rollout)"
        )
    return train
