"""Everything that a cohort learns or is tuned by, in one value."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ablation.envs.interface import Saved, Spaces
from ablation.networks.actor_critic import ActorCritic
from ablation.normalizers.catalogue import plug_ins
from ablation.normalizers.protocol import Spec
from ablation.streams import Stream, generator
from ablation.study.settings import Train
from ablation.study.specs import RunSpec
from ablation.training.objectives import OBJECTIVES
from ablation.training.optimizers import OPTIMIZERS
from ablation.training.saving import on_device, on_host
from ablation.training.sites import Sites


class Hyperparameters(NamedTuple):
    """The `[train]` settings that may differ within a cohort, each a `[runs]` tensor."""

    lr: Tensor
    actor_lr: Tensor
    critic_lr: Tensor
    gamma: Tensor
    gae_lambda: Tensor
    reward_scale: Tensor
    entropy_coef: Tensor
    value_coef: Tensor
    aux_coef: Tensor
    clip: Tensor
    value_clip: Tensor
    target_kl: Tensor


def cohort_key(run: RunSpec) -> tuple[object, ...]:
    """Runs may train together if this is equal: they have the same shapes and schedule, and do the same work."""
    settings, train = run.settings, run.settings.train
    fixed = train.model_dump_json(exclude={*Hyperparameters._fields, "target"})  # the target is in gae_lambda
    in_use = *map(bool, (train.aux_coef, train.value_clip, train.target_kl)), _splits_lr(train), _reuses_maps(run)
    return run.env, run.algo, settings.steps, settings.atari, settings.evaluation, fixed, in_use


def _splits_lr(train: Train) -> bool:
    return train.actor_lr is not None or train.critic_lr is not None


def _blocks(runs: Sequence[RunSpec], spans: Sequence[slice]) -> list[tuple[slice, slice]]:
    """The runs and columns of the parts of the flat buffer that an optimizer step treats alike."""
    train, rates = runs[0].settings.train, [run.settings.train.lr for run in runs]
    apart = train.target_kl or _splits_lr(train)
    starts = [index for index, rate in enumerate(rates) if apart or index == 0 or rate != rates[index - 1]]
    columns = [span for span in spans if span.stop] if _splits_lr(train) else [slice(0, None)]
    return [(slice(*edges), span) for edges in pairwise([*starts, len(runs)]) for span in columns]


def _number(train: Train, name: str) -> float:
    value: float | None = getattr(train, name)
    return value if value is not None else train.lr if name.endswith("_lr") else 0.0


def _reuses_maps(run: RunSpec) -> bool:
    """Whether the update would only repeat the torso's work in the rollout.

    It would if it takes one step on the whole rollout, and no normalizer can show the learner other inputs.
    """
    train, chain = run.settings.train, run.settings.normalizers.get("observation", [])
    same_inputs = not plug_ins({"observation": chain}) and all(use.options.get("acting", True) for use in chain)
    return train.epochs == train.minibatches == 1 and same_inputs


class Agent:
    def __init__(self, runs: Sequence[RunSpec], spaces: Spaces, device: torch.device):
        self.train = train = runs[0].settings.train  # good only for what `cohort_key` holds equal
        self.spaces, self.evaluation = spaces, runs[0].settings.evaluation
        self.hyperparameters = Hyperparameters._make(
            torch.tensor([_number(run.settings.train, name) for run in runs], device=device)
            for name in Hyperparameters._fields
        )
        self.reuses_maps = all(map(_reuses_maps, runs))
        self.has_plug_ins = any(plug_ins(run.settings.normalizers) for run in runs)
        self.objective = OBJECTIVES[runs[0].algo]
        self.network = ActorCritic(
            train,
            spaces.observation_shape,
            spaces.actions,
            discrete=spaces.discrete,
            critic=runs[0].algo != "reinforce",
        )
        layout = self.network.layout

        seeds = {run.seed for run in runs}
        starts = {
            seed: layout.initial(int(generator(seed, Stream.WEIGHTS).integers(2**63)), train.init) for seed in seeds
        }
        self.parameters = torch.stack([starts[run.seed] for run in runs]).to(device)
        # Autograd's leaves share the flat buffer's memory, so that one optimizer pass moves them all.
        self.weights = {name: view.detach().requires_grad_() for name, view in layout.stored(self.parameters).items()}
        self.named_parameters = layout.named(self.parameters)
        # For every run on a CPU, or arms that compute the same would round differently, and seem to differ.
        blocks = _blocks(runs, self.network.spans) if device.type == "cpu" else []
        self.optimizer = OPTIMIZERS[train.optimizer](self.parameters, train.optimizer_eps, blocks)
        self.learning_rates = self._learning_rates()
        self.memory = self.blank_memory(train.num_envs)  # the training environments', between rollouts

        shapes = {name: parameter.shape for name, parameter in layout.parameters.items()}
        spec = Spec(observation_shape=spaces.observation_shape, num_envs=train.num_envs, parameter_shapes=shapes)
        self.sites = Sites(runs, spec, layout, device)
        self.known = {"gamma": self.hyperparameters.gamma}  # what a normalizer's context has at every site
        self._bounds = None if train.action_bounds == "clip" else torch.tensor(spaces.bounds, device=device)

    def blank_memory(self, num_envs: int) -> Tensor | None:
        """What a recurrent policy starts an episode with, `[runs, envs, memory]`."""
        if self.network.recurrence is None:
            return None
        return self.parameters.new_zeros(len(self.parameters), num_envs, self.network.recurrence.memory_size)

    def playable(self, actions: Tensor) -> Tensor:
        """The policy's actions in the environment's units. The environment clips them to its bounds."""
        if self._bounds is None:
            return actions
        low, high = self._bounds.unbind()
        return low + (high - low) / 2 * (1 + (actions.tanh() if self.train.action_bounds == "tanh" else actions))

    def inputs(self, observations: Tensor, *, acting: bool, measured: bool = False) -> Tensor:
        """What the network sees of `[runs, samples, ...]` raw observations."""
        return self.sites.observation.apply(self._floats(observations), self.known, acting=acting, measured=measured)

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

    def load(self, saved: Sequence[Mapping[str, Tensor]]) -> None:
        """The inverse of `tensors_of`, for every run."""
        for name, value in self.named_parameters.items():
            value.copy_(torch.stack([run[f"network.{name}"] for run in saved]))
        for chains in self.sites:
            chains.load(saved)

    def save(self, run: int) -> Saved:
        """All that training has changed of one run. On a CPU the arrays are views, good until the next step."""
        tensors = {name: buffer[run] for name, buffer in self._buffers().items()}
        for chains in self.sites:
            tensors |= chains.save(run)
        return on_host(tensors)

    def restore(self, saved: Sequence[Saved]) -> None:
        runs = [on_device(run, self.parameters.device) for run in saved]
        for name, buffer in self._buffers().items():
            for row, run in zip(buffer, runs, strict=True):
                row.copy_(run[name].view_as(row))
        for chains in self.sites:
            chains.restore(runs)

    def _buffers(self) -> dict[str, Tensor]:
        optimizer = {f"optimizer.{name}": value for name, value in self.optimizer.state.items()}
        return {"parameters": self.parameters, **optimizer} | ({} if self.memory is None else {"memory": self.memory})

    def _learning_rates(self) -> Tensor:
        """`[runs, 1]`, or `[runs, size]` if the parts have their own. A shared torso has `lr`."""
        rates = self.hyperparameters
        if not _splits_lr(self.train):
            return rates.lr[:, None]
        result = torch.zeros_like(self.parameters)
        for span, rate in zip(self.network.spans, (rates.lr, rates.actor_lr, rates.critic_lr), strict=True):
            result[:, span] = rate[:, None]
        return result

    def _floats(self, observations: Tensor) -> Tensor:
        return observations.float().div_(255) if self.spaces.pixels else observations
