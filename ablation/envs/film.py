"""Pictures of an episode, made by playing its actions again in an environment that can draw."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from ablation.envs.atari.vector import emulators
from ablation.envs.gym.codec import Codec
from ablation.envs.interface import Envs, Generators, Step, draw_seeds
from ablation.envs.lookup import AtariSource, EnvSource, GymSource, TensorSource
from ablation.envs.tensor import TensorEnvs
from ablation.errors import InputError, require_extra

_CPU = torch.device("cpu")


class Film:
    """Stands in for a source of one run's environments, and can then show the first one's first episode."""

    def __init__(self, name: str, source: EnvSource):
        self._name, self._source = name, source
        self._actions: list[Tensor] = []
        self._built: tuple[Generators, int] | None = None
        if isinstance(source, AtariSource):
            self.rate = 60 / source.protocol.frame_skip
            return
        with closing(self._canvas()) as env:  # so that a missing renderer is known before anything is played
            env.reset(seed=0)
            self._draw(env)
            self.rate = float(env.metadata.get("render_fps") or 15)

    def build(
        self, generators: Generators, num_envs: int, device: torch.device, threads: int = 1, info: Sequence[str] = ()
    ) -> Envs:
        if self._built is not None:
            return self._source.build(generators, num_envs, device, threads)
        self._built = copy.deepcopy(generators), num_envs
        envs = self._source.build(generators, num_envs, device, threads)
        play = envs.step

        def step(actions: Tensor) -> Step:
            self._actions.append(actions.cpu())
            return play(actions)

        envs.step = step  # type: ignore[method-assign]
        return envs

    def frames(self, length: int) -> Iterator[np.ndarray]:
        """What was to be seen before each of the episode's `length` steps, as `[height, width, 3]` bytes."""
        assert self._built is not None
        (generators, num_envs), actions, source = copy.deepcopy(self._built), self._actions[: length - 1], self._source
        if isinstance(source, TensorSource):
            envs = TensorEnvs(source.dynamics, generators, num_envs, _CPU)
            envs.reset()
            with closing(self._canvas()) as env:
                env.reset(seed=0)
                for action in [None, *actions]:
                    if action is not None:
                        envs.step(action)
                    env.unwrapped.state = envs.state[:, 0, 0].numpy()  # type: ignore[attr-defined]
                    yield self._draw(env)
            return
        seed = draw_seeds(generators, num_envs)[:1]
        if isinstance(source, AtariSource):
            with closing(emulators(source.game, source.protocol, 1, 1, colour=True)) as emulator:
                yield emulator.reset(seed=seed)[0][0, -1]
                yield from (emulator.step(action[0, :1].numpy())[0][0, -1] for action in actions)
            return
        with closing(self._canvas()) as env:
            codec = Codec(env)
            env.reset(seed=int(seed[0]))
            yield self._draw(env)
            for action in actions:
                env.step(codec.action(action[0, 0].numpy()))
                yield self._draw(env)

    def _canvas(self) -> gymnasium.Env[Any, Any]:
        env = self._source.factory() if isinstance(self._source, GymSource) else gymnasium.make(self._name)
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise InputError(f'{self._name} cannot be filmed: its metadata lists no "rgb_array" render mode')
        env.unwrapped.render_mode = "rgb_array"
        return env

    def _draw(self, env: gymnasium.Env[Any, Any]) -> np.ndarray:
        try:
            frame = np.asarray(env.unwrapped.render())
        except Exception as error:
            if "pygame" in str(error):
                require_extra("video", "pygame", f"a video of {self._name}")
            hint = (
                "; without a screen, set MUJOCO_GL to egl or osmesa"
                if hasattr(env.unwrapped, "mujoco_renderer")
                else ""
            )
            raise InputError(f"{self._name} cannot be drawn: {type(error).__name__}: {error}{hint}") from error
        if frame.shape[2:] != (3,):
            raise InputError(f'{self._name} gave no RGB image; have its function build it with render_mode="rgb_array"')
        return frame if frame.dtype == np.uint8 else (255 * frame.clip(0, 1)).round().astype(np.uint8)
