"""Whether a run's settings make sense together, and on its environment."""

import numpy as np

from ablation.envs.interface import Spaces
from ablation.errors import InputError
from ablation.networks.torso import fits, smallest_image
from ablation.sources import Sources
from ablation.study.settings import Settings, Train


def trainable(settings: Settings, algo: str, spaces: Spaces, sources: Sources) -> Settings:
    """The settings, if a run can be trained with them."""
    _require_trainable(settings.train, spaces, settings.steps)
    if algo == "reinforce" and (sites := [site for site in ("return", "td") if site in settings.normalizers]):
        raise InputError(
            f"the {sites[0]} site normalizes for the critic, and reinforce has none; "
            "its returns are its advantages, so use the advantage site"
        )
    return settings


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
