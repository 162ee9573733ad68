"""Everything that, with a seed, determines a run."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from ablation.study.atari import Atari
from ablation.study.checks import OFF, Count, Fraction, Frozen, Natural, NonNegative, Positive, Steps, Table
from ablation.study.environments import Environment
from ablation.study.networks import Activation, Network

ALGOS = ("a2c", "ppo", "reinforce")

# A key that is newer than stored runs is not written while it has its default, so that their hashes stay the same.
_NEWER = Field(exclude_if=lambda value: value is None)
_Width = Annotated[Count, Field(le=65_536)]
_Widths = Annotated[list[_Width], Field(max_length=1_024)]
_Many = Annotated[Count, Field(le=1_000_000)]


class Train(Frozen):
    """The `[train]` table. The defaults here are PPO's on vectors; `defaults.resolve_train` has the others.

    A new key's default must be how runs behaved without it: stored settings are read through this class.
    """

    num_envs: _Many = 4
    rollout: _Many | None = 128  # None with whole-episode updates
    episodes_per_update: Annotated[_Many | None, OFF] = None
    epochs: Annotated[Count, Field(le=10_000)] = 4
    minibatches: _Many = 4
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
    network: Network = "mlp"
    activation: Annotated[Activation | None, OFF, _NEWER] = None  # None: tanh in an MLP, and ReLU with convolutions
    hidden: _Widths = [64, 64]
    critic_hidden: Annotated[_Widths | None, OFF] = None
    shared: bool = False
    layer_norm: bool = False
    init: Literal["orthogonal", "torch"] = "orthogonal"
    recurrent: bool = False
    lstm_size: Annotated[_Width, Field(multiple_of=4)] = 64  # so that it needs no padding
    previous_action: bool = False
    action_std: Literal["learned", "fixed", "state-dependent"] = "learned"
    initial_std: Positive = 1.0
    action_bounds: Literal["clip", "rescale", "tanh"] = "clip"

    @property
    def batch(self) -> int:
        """Agent steps in one rollout; with whole-episode updates, the fewest that it could have."""
        return self.num_envs * (self.rollout or self.episodes_per_update or 0)


class Evaluation(Frozen):
    """The `[evaluation]` table."""

    episodes: Annotated[Natural, Field(le=1_000_000)] = 10
    every: Annotated[Steps | None, OFF] = None  # agent steps; there is always one at the end
    deterministic: bool = False
    max_length: Steps = 27_000  # an environment may never end an episode; this is ALE's own limit


class Use(Frozen):
    """One normalizer in a chain: its name and options."""

    use: str
    options: dict[str, JsonValue] = {}

    def __str__(self) -> str:
        options = ", ".join(f"{key}={json.dumps(value)}" for key, value in self.options.items())
        return f"{self.use}({options})" if options else self.use


class Settings(Frozen):
    """A run's resolved settings, as run.json stores them."""

    steps: int
    train: Train
    env: Annotated[Environment | None, _NEWER] = None  # unless the environment's name is its id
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
            **({"env": str(self.env)} if self.env else {}),
            **{f"train.{key}": value for key, value in self.train},
            **{f"atari.{key}": value for key, value in self.atari or ()},
            **{f"evaluation.{key}": value for key, value in self.evaluation},
            **{site: " -> ".join(map(str, chain)) for site, chain in self.normalizers.items()},
            **{f"source of {name}": digest if " " in digest else digest[:12] for name, digest in self.sources.items()},
        }
