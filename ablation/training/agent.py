"""Everything that a cohort learns or is tuned by, in one value."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ablation.envs.interface import Spaces
from ablation.networks.actor_critic import ActorCritic
from ablation.normalizers.protocol import Spec
from ablation.streams import Stream, generator
from ablation.study.specs import RunSpec
from ablation.training.objectives import OBJECTIVES
from ablation.training.optimizers import OPTIMIZERS
from ablation.training.sites import Sites


class Hyperparameters(NamedTuple):
    """The `[train]` settings that may differ within a cohort, each a `[runs]` tensor."""

    lr: Tensor
    gamma: Tensor
    gae_lambda: Tensor
    entropy_coef: Tensor
    value_coef: Tensor
    clip: Tensor


def cohort_key(run: RunSpec) -> tuple[object, ...]:
    """Runs may train together if this is equal: they have the same shapes and schedule."""
    train = run.settings.train.model_dump_json(exclude=set(Hyperparameters._fields))
    return run.env, run.algo, run.settings.steps, run.settings.atari, train, _reuses_maps(run)


def _reuses_maps(run: RunSpec) -> bool:
    """Whether the update would only repeat the convolutions of the rollout.

    It would if it takes one step on the whole rollout, and no normalizer can show the learner other inputs.
    """
    train = run.settings.train
    one_step = train.epochs == train.minibatches == 1
    return train.network != "mlp" and one_step and "observation" not in run.settings.normalizers


class Agent:
    def __init__(self, runs: Sequence[RunSpec], spaces: Spaces, device: torch.device):
        self.train = train = runs[0].settings.train  # good only for what `cohort_key` holds equal
        self.hyperparameters = Hyperparameters._make(
            torch.tensor([getattr(run.settings.train, name) or 0.0 for run in runs], device=device)
            for name in Hyperparameters._fields
        )
        self.reuses_maps = all(map(_reuses_maps, runs))
        self.objective = OBJECTIVES[runs[0].algo]
        self.network = ActorCritic(train, spaces.observation_shape, spaces.actions, discrete=spaces.discrete)
        layout = self.network.layout

        seeds = {run.seed for run in runs}
        starts = {seed: layout.initial(int(generator(seed, Stream.WEIGHTS).integers(2**63))) for seed in seeds}
        self.parameters = torch.stack([starts[run.seed] for run in runs]).to(device)
        # Autograd's leaves share the flat buffer's memory, so that one optimizer pass moves them all.
        self.weights = {name: view.detach().requires_grad_() for name, view in layout.stored(self.parameters).items()}
        self.named_parameters = layout.named(self.parameters)
        self.optimizer = OPTIMIZERS[train.optimizer](self.parameters, train.optimizer_eps)

        shapes = {name: parameter.shape for name, parameter in layout.parameters.items()}
        spec = Spec(observation_shape=spaces.observation_shape, num_envs=train.num_envs, parameter_shapes=shapes)
        self.sites = Sites(runs, spec, layout, device)
        self.known = {"gamma": self.hyperparameters.gamma}  # what a normalizer's context has at every site
        self._pixels = spaces.pixels

    def inputs(self, observations: Tensor, *, acting: bool) -> Tensor:
        """What the network sees of `[runs, samples, ...]` raw observations."""
        return self.sites.observation.apply(self._floats(observations), self.known, acting=acting)

    def observe(self, observations: Tensor) -> None:
        """Update the observation normalizers with `[runs, time, envs, ...]` raw observations."""
        if self.sites.observation:
            self.sites.observation.update(self._floats(observations.flatten(1, 2)), self.known)

    def tensors_of(self, run: int) -> dict[str, Tensor]:
        """One run's weights and normalizer states, which are only meaningful together."""
        tensors = {f"network.{name}": value[run] for name, value in self.named_parameters.items()}
        for chains in self.sites:
            tensors |= chains.state_of(run)
        return tensors

    def _floats(self, observations: Tensor) -> Tensor:
        return observations.float().div_(255) if self._pixels else observations
