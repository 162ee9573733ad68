"""Everything that, with a seed, determines a run."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ablation.study.checks import OFF, Count, Fraction, Natural, NonNegative, Positive, Table

ALGOS = ("a2c", "ppo", "reinforce")
SITES = ("observation", "reward", "return", "td", "advantage", "gradient")
_C_INT = Field(le=2**30)  # the emulator counts in 32 bits


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Train(_Frozen):
    """The `[train]` table. The defaults here are PPO's on vectors; `defaults.resolve_train` has the others.

    A new key's default must be how runs behaved without it: stored settings are read through this class.
    """

    num_envs: Count = 4
    rollout: Count | None = 128  # None with whole-episode updates
    episodes_per_update: Annotated[Count | None, OFF] = None
    epochs: Count = 4
    minibatches: Count = 4
    optimizer: Literal["adam", "rmsprop", "rmsprop-tf", "sgd"] = "adam"
    optimizer_eps: Positive = 1e-5
    lr: NonNegative = 2.5e-4
    actor_lr: Annotated[NonNegative | None, OFF] = None
    critic_lr: Annotated[NonNegative | None, OFF] = None
    anneal: bool = False
    gamma: Fraction = 0.99
    target: Literal["gae", "one-step", "monte-carlo"] = "gae"
    gae_lambda: Fraction = 0.95
    bootstrap_truncation: bool = True
    reward_scale: Positive = 1.0
    entropy_coef: NonNegative = 0.01
    value_coef: NonNegative = 0.5
    aux_coef: NonNegative = 0.0
    clip: Positive | None = 0.2
    anneal_clip: bool = False
    value_clip: Annotated[Positive | None, OFF] = None
    target_kl: Annotated[Positive | None, OFF] = None
    network: Literal["mlp", "small-cnn", "nature-cnn", "minatar-cnn"] = "mlp"
    hidden: list[Count] = [64, 64]
    critic_hidden: Annotated[list[Count] | None, OFF] = None
    shared: bool = False
    layer_norm: bool = False
    init: Literal["orthogonal", "torch"] = "orthogonal"
    recurrent: bool = False
    lstm_size: Annotated[Count, Field(multiple_of=4)] = 64  # so that it needs no padding
    previous_action: bool = False
    action_std: Literal["learned", "fixed", "state-dependent"] = "learned"
    initial_std: Positive = 1.0
    action_bounds: Literal["clip", "rescale", "tanh"] = "clip"

    @property
    def batch(self) -> int:
        """Agent steps in one rollout; with whole-episode updates, the fewest that it could have."""
        return self.num_envs * (self.rollout or self.episodes_per_update or 0)


class Evaluation(_Frozen):
    """The `[evaluation]` table."""

    episodes: Annotated[Natural, Field(le=1_000_000)] = 10
    every: Annotated[Count | None, OFF] = None  # agent steps; there is always one at the end
    deterministic: bool = False
    max_length: Count = 27_000  # an environment may never end an episode; this is ALE's own limit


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
    evaluation: Evaluation = Evaluation()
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
            **{f"evaluation.{key}": value for key, value in self.evaluation},
            **{site: " -> ".join(map(str, chain)) for site, chain in self.normalizers.items()},
            **{f"source of {name}": digest[:12] for name, digest in self.sources.items()},
        }
