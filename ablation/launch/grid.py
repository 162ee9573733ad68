"""A study with its environments and normalizers looked up: the last checks before anything is written."""

from dataclasses import dataclass

import numpy as np

from ablation.envs.interface import Spaces
from ablation.envs.lookup import AtariSource, EnvSource, find_env
from ablation.errors import InputError, about
from ablation.networks.torso import fits, smallest_image
from ablation.normalizers.catalogue import fingerprints, resolve_chain
from ablation.sources import names_file
from ablation.study.checks import Table, dotted
from ablation.study.defaults import resolve_train
from ablation.study.schema import Study
from ablation.study.settings import Settings, Train, Use
from ablation.study.specs import RunSpec, expand


@dataclass(frozen=True)
class Grid:
    study: Study
    envs: dict[str, EnvSource]
    runs: list[RunSpec]


def resolve(study: Study) -> Grid:
    with about(study.label):
        with about("envs"):
            envs = {name: find_env(name, study.atari, study.sources) for name in study.envs}
        chains = {arm: _chains(study, arm) for arm in study.arms}
        env_sources = {env: {env: study.sources.fingerprint(env)} if names_file(env) else {} for env in envs}
        arm_sources = {arm: fingerprints(chains[arm], study.sources) for arm in chains}

        def settings(env: str, algo: str, arm: str, given: Table) -> Settings:
            source, steps = envs[env], study.steps[env]
            pixels = source.spaces.pixels and fits("small-cnn", source.spaces.observation_shape)
            train = resolve_train(algo, given, pixels=pixels, discrete=source.spaces.discrete)
            _require_trainable(train, source.spaces, steps)
            if algo == "reinforce" and (sites := [site for site in ("return", "td") if site in chains[arm]]):
                raise InputError(
                    f"the {sites[0]} site normalizes for the critic, and reinforce has none; "
                    "its returns are its advantages, so use the advantage site"
                )
            return Settings(
                steps=steps,
                train=train,
                atari=source.protocol if isinstance(source, AtariSource) else None,
                evaluation=study.evaluation,
                normalizers=chains[arm],
                sources=env_sources[env] | arm_sources[arm],
            )

        return Grid(study, envs, expand(study, settings))


def _require_trainable(train: Train, spaces: Spaces, steps: int) -> None:
    if not fits(train.network, spaces.observation_shape):
        raise InputError(
            f"train.network: {train.network} needs images of at least {smallest_image(train.network)} "
            f'pixels a side, and the observations have shape {list(spaces.observation_shape)}; use "mlp"'
        )
    if train.action_bounds != "clip" and not np.isfinite(spaces.bounds or ()).all():
        raise InputError(f'train.action_bounds: {train.action_bounds} needs bounds on every action; use "clip"')
    if steps < train.batch:
        needed = "train.num_envs x train.rollout" if train.rollout else "train.episodes_per_update, at the least"
        raise InputError(f"steps is {steps}, so nothing would be learned: one rollout takes {train.batch} ({needed})")


def _chains(study: Study, arm: str) -> dict[str, list[Use]]:
    chains = {}
    for site, chain in study.arms[arm].chains.items():
        with about(dotted(*_origin(study, arm), site)):
            chains[site] = resolve_chain(site, chain, study.sources)
    return chains


def _origin(study: Study, arm: str) -> tuple[str, str]:
    """Where the study file has the arm; a combination of factors is named by all of them."""
    return ("factors", "+".join(study.factors[arm])) if arm in study.factors else ("arms", arm)
