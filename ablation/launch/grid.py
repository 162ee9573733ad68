"""A study with its environments and normalizers looked up: the last checks before anything is written."""

from dataclasses import dataclass

from ablation.envs.lookup import AtariSource, EnvSource, find_env
from ablation.errors import InputError, about
from ablation.networks.actor_critic import fits, smallest_image
from ablation.normalizers.catalogue import resolve_chain
from ablation.study.checks import Table, dotted
from ablation.study.schema import Study
from ablation.study.settings import Settings, Use, resolve_train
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

        def settings(env: str, algo: str, arm: str, given: Table) -> Settings:
            source, steps = envs[env], study.steps[env]
            shape = source.spaces.observation_shape
            train = resolve_train(algo, given, pixels=source.spaces.pixels and fits("small-cnn", shape))
            if not fits(train.network, shape):
                raise InputError(
                    f"train.network: {train.network} needs images of at least {smallest_image(train.network)} "
                    f'pixels a side, and the observations have shape {list(shape)}; use "mlp"'
                )
            if steps < train.batch:
                raise InputError(
                    f"steps is {steps}, so nothing would be learned: one rollout takes {train.batch} "
                    "(train.num_envs x train.rollout)"
                )
            names = [env, *(use.use for chain in chains[arm].values() for use in chain)]
            return Settings(
                steps=steps,
                train=train,
                atari=source.protocol if isinstance(source, AtariSource) else None,
                normalizers=chains[arm],
                sources={name: digest for name in names if (digest := study.sources.fingerprint(name))},
            )

        return Grid(study, envs, expand(study, settings))


def _chains(study: Study, arm: str) -> dict[str, list[Use]]:
    chains = {}
    for site, chain in study.arms[arm].chains.items():
        with about(dotted("arms", arm, site)):
            chains[site] = resolve_chain(site, chain, study.sources)
    return chains
