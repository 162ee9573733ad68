"""Environments that need an optional package."""

import importlib

import gymnasium

from ablation.errors import require_extra

# By the start of an entry point: the extra, and the module that it brings.
_EXTRAS = {
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
    "gymnasium.envs.box2d": ("box2d", "Box2D"),
}


def prepare_env(identifier: str) -> None:
    """Register the id if its package leaves that to us, and check that its extra is installed."""
    if identifier.casefold().startswith("minatar/") and not any(
        spec.namespace == "MinAtar" for spec in gymnasium.registry.values()
    ):
        require_extra("minatar", "minatar.gym", identifier)
        importlib.import_module("minatar.gym").register_envs()
    entry_point = gymnasium.registry[identifier].entry_point if identifier in gymnasium.registry else None
    for start, (extra, module) in _EXTRAS.items():
        if isinstance(entry_point, str) and entry_point.startswith(start):
            require_extra(extra, module, identifier)
