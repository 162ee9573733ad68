"""From an environment's name in a study file to something that builds it, in any process."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import ale_py
import gymnasium
import torch
from gymnasium.envs.registration import EnvSpec

from ablation.envs.atari.vector import AtariEnvs, atari_spaces
from ablation.envs.gym.codec import Codec
from ablation.envs.gym.extras import prepare_env
from ablation.envs.gym.stepping import Factory, GymEnvs
from ablation.envs.interface import Envs, Generators, Spaces
from ablation.envs.tensor import TensorEnvs
from ablation.envs.tensor.classic import CLASSIC
from ablation.envs.tensor.dynamics import Dynamics
from ablation.errors import InputError, about, unknown
from ablation.sources import Sources, names_file
from ablation.study.atari import Atari
from ablation.study.environments import Environment

gymnasium.register_envs(ale_py)


@dataclass(frozen=True)
class TensorSource:
    spaces: Spaces
    dynamics: Dynamics

    def build(
        self, generators: Generators, num_envs: int, device: torch.device, threads: int = 1, info: Sequence[str] = ()
    ) -> Envs:
        return TensorEnvs(self.dynamics, generators, num_envs, device, info)


@dataclass(frozen=True)
class AtariSource:
    spaces: Spaces
    game: str
    protocol: Atari

    def build(
        self, generators: Generators, num_envs: int, device: torch.device, threads: int = 1, info: Sequence[str] = ()
    ) -> Envs:
        return AtariEnvs(self.game, self.protocol, generators, num_envs, device, threads)


@dataclass(frozen=True)
class GymSource:
    spaces: Spaces
    factory: Factory

    def build(
        self, generators: Generators, num_envs: int, device: torch.device, threads: int = 1, info: Sequence[str] = ()
    ) -> Envs:
        return GymEnvs(self.factory, generators, num_envs, device, info)


class Buildable(Protocol):
    def build(
        self, generators: Generators, num_envs: int, device: torch.device, threads: int = 1, info: Sequence[str] = ()
    ) -> Envs: ...


EnvSource = TensorSource | AtariSource | GymSource


def find_env(env: Environment | str, protocol: Atari, sources: Sources, info: Sequence[str] = ()) -> EnvSource:
    """Look up a Gymnasium id, `module:Id` or `file.py:Name`, and check that we can train on it and record `info`."""
    name, kwargs = (env, {}) if isinstance(env, str) else (env.id, env.kwargs)
    if name in CLASSIC and not kwargs:
        return TensorSource(CLASSIC[name].spaces, CLASSIC[name])
    if names_file(name):
        return _inspect(name, partial(_call_factory, name, sources, kwargs))
    module, _, identifier = name.rpartition(":")
    if module:
        sources.import_module(module)
    prepare_env(identifier)
    if identifier not in gymnasium.registry:
        raise _unknown_env(identifier)
    spec = gymnasium.registry[identifier]
    if not _is_atari(spec):
        # The spec travels to the workers, where the id may never have been registered.
        return _inspect(name, partial(_make, spec, module, sources, kwargs))
    game = spec.kwargs["game"]
    if spec.namespace != "ALE":
        raise InputError(
            f"{name} implies an emulator protocol of its own; use {_atari_ids()[game]!r} and state the protocol "
            "in [atari], for example sticky_actions = 0"
        )
    return AtariSource(atari_spaces(game, protocol), game, protocol)


def _is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def _atari_ids() -> dict[str, str]:
    return {spec.kwargs["game"]: spec.id for spec in gymnasium.registry.values() if spec.namespace == "ALE"}


def _unknown_env(identifier: str) -> InputError:
    """Suggest only what would be accepted, preferring the latest version of the same name."""
    usable = [spec for spec in gymnasium.registry.values() if spec.namespace == "ALE" or not _is_atari(spec)]
    stem = identifier.rpartition("/")[2].partition("-v")[0].casefold()
    same = [spec for spec in usable if spec.name.casefold() == stem and spec.namespace in (None, "ALE")]
    if same:
        latest = max(same, key=lambda spec: spec.version or 0)
        return InputError(f"unknown environment {identifier!r}; did you mean {latest.id!r}?")
    return unknown("environment", identifier, [spec.id for spec in usable])


def _make(spec: EnvSpec, module: str, sources: Sources, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    if module:
        sources.import_module(module)
    return gymnasium.make(spec, disable_env_checker=True, **kwargs)


def _call_factory(reference: str, sources: Sources, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    factory = sources.load(reference)
    env = factory(**kwargs) if callable(factory) else None
    if not isinstance(env, gymnasium.Env):
        raise InputError("must be a function that takes no arguments and returns a gymnasium.Env")
    return env


def _inspect(name: str, factory: Factory) -> GymSource:
    with about(name):
        try:
            with warnings.catch_warnings(action="ignore"):
                env = factory()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"cannot be built: {type(error).__name__}: {error}") from error
        with closing(env):
            return GymSource(Codec(env).spaces, factory)
