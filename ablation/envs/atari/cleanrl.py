"""ALE games as the wrappers of CleanRL and Stable-Baselines3 play them, one emulator after another.

ale-py's vector environment cannot do this: its emulators only step together, and here each takes steps of its own
after a lost life.
"""

import functools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms
from gymnasium.spaces import Box, Discrete
from PIL import Image

from ablation.envs.gym.copy import Transition
from ablation.envs.gym.stepping import GymEnvs
from ablation.envs.interface import Step
from ablation.envs.spaces import Spaces
from ablation.study.atari import Atari

INFO = ("episode_frame_number", "lives")


class Game(gymnasium.Env[np.ndarray, Any]):
    """An episode is a whole game, and a reward is all the points since the last one.

    A step's `info` has the learner's side: the `reward` of the action's own frames, and whether a life was `lost`.
    """

    _stack: np.ndarray

    def __init__(self, game: str, protocol: Atari, spaces: Spaces):
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 60 / protocol.frame_skip}
        self.observation_space = Box(0, 255, spaces.observation_shape, np.uint8)
        self.action_space = Discrete(spaces.actions)
        self._game, self._protocol, self._side = game, protocol, spaces.observation_shape[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._load(seed)
        self._ale.reset_game()
        self._points = 0
        self._screens = [self._ale.getScreenRGB()]
        if self._protocol.noops:
            for _ in range(self.np_random.integers(1, self._protocol.noops + 1)):
                self._points += self._ale.act(Action.NOOP)
            self._screens = [self._ale.getScreenRGB()]
        self._lives = self._ale.lives()
        self._serve()
        return self._stack, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, lost = self._press(self._actions[action])
        self._stack = np.concatenate([self._stack[..., 1:], self._frame()], -1)
        if lost and not self._ale.game_over():
            self._press(Action.NOOP)
            self._serve()
        points, self._points = self._points, 0
        over, cut = self._ale.game_over(with_truncation=False), self._ale.game_truncated()
        info = {"episode_frame_number": self._ale.getEpisodeFrameNumber(), "lives": self._lives}
        return self._stack, points, over, cut, info | {"reward": float(reward), "lost": lost}

    def render(self) -> Any:
        return functools.reduce(np.maximum, self._screens)

    def _load(self, seed: int) -> None:
        """The emulator takes a seed only when it loads a game."""
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale = ale = ALEInterface()
        ale.setInt("random_seed", seed)
        ale.setFloat("repeat_action_probability", self._protocol.sticky_actions)
        ale.setInt("max_num_frames_per_episode", self._protocol.max_frames)
        ale.loadROM(str(roms.get_rom_path(self._game)))
        self._actions = ale.getLegalActionSet() if self._protocol.full_action_space else ale.getMinimalActionSet()

    def _serve(self) -> None:
        """Start a life, with a step of fire and one of the next action. The learner then sees no earlier frame."""
        if self._protocol.fire_reset and Action.FIRE in self._actions:
            for action in self._actions[1:3]:
                if self._press(action)[1]:
                    self._press(Action.NOOP)
        self._stack = np.repeat(self._frame(), self._protocol.frame_stack, -1)

    def _press(self, action: Action) -> tuple[int, bool]:
        """One step's frames. Returns their points, and whether a life was lost that ends the learner's episode."""
        ale, points, screens = self._ale, 0, []
        for left in reversed(range(self._protocol.frame_skip)):
            points += ale.act(action)
            over = ale.game_over()
            if left < 2 or over:
                screens.append(ale.getScreenRGB())
            if over:
                break
        self._screens, self._points = screens, self._points + points
        before, self._lives = self._lives, ale.lives()
        # Some games show no lives for a while before they are over.
        return points, self._protocol.life_loss and 0 < self._lives < before

    def _frame(self) -> np.ndarray:
        """`[side, side, 1]`: grey, each pixel the mean of the area that it covers."""
        grey = np.asarray(Image.fromarray(self.render()).convert("L"), np.float32)
        rows, columns = (_overlaps(length, self._side) for length in grey.shape)
        # Whole numbers below 2^24 throughout, so the products are exact however BLAS orders them.
        return np.asarray(np.rint(rows @ grey @ columns.T / grey.size), np.uint8)[..., None]


@functools.cache
def _overlaps(length: int, side: int) -> np.ndarray:
    """`[side, length]`: how much of each old pixel lies in each new one, on a line of `length * side` units."""
    owners = np.arange(length * side)
    overlaps = np.zeros((side, length), np.float32)
    np.add.at(overlaps, (owners // length, owners // side), 1)
    return overlaps


class CleanRLEnvs(GymEnvs):
    """Copies of `Game`."""

    def _gather(self, transitions: Sequence[Transition]) -> Step:
        step = super()._gather(transitions)
        rewards, lost = (self._tensor([each.info[name] for each in transitions]) for name in ("reward", "lost"))
        terminated = step.terminated | lost
        truncated = step.truncated & ~terminated
        return step._replace(rewards=rewards, terminated=terminated, truncated=truncated, points=step.rewards)
