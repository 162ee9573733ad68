"""A study with its environments and normalizers looked up: the last checks before anything is written."""

from dataclasses import dataclass

from ablation.envs.lookup import AtariSource, EnvSource, find_env
from ablation.errors import about
from ablation.networks.torso import fits
from ablation.normalizers.catalogue import fingerprints, resolve_chain
from ablation.sources import names_file
from ablation.study.checks import Table, dotted
from ablation.study.defaults import resolve_train
from ablation.study.schema import Study
from ablation.study.settings import Settings, Use
from ablation.study.specs import RunSpec, expand
from ablation.training.compatibility import trainable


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
            resolved = Settings(
                steps=steps,
                train=train,
                atari=source.protocol if isinstance(source, AtariSource) else None,
                evaluation=study.evaluation,
                normalizers=chains[arm],
                sources=env_sources[env] | arm_sources[arm],
            )
            return trainable(resolved, algo, source.spaces, study.sources)

        return Grid(study, envs, expand(study, settings))


def _chains(study: Study, arm: str) -> dict[str, list[Use]]:
    chains = {}
    for site, chain in study.arms[arm].chains.items():
        with about(dotted(*_origin(study, arm), site)):
            chains[site] = resolve_chain(site, chain, study.sources)
    return chains


def _origin(study: Study, arm: str) -> tuple[str, str]:
    """Where the study file has the arm; a combination of factors is named by all of them."""
    return ("factors", "+".join(study.factors[arm])) if arm in study.factors else ("arms", arm)
