"""A task that cannot be solved without memory."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Recall(gymnasium.Env[np.ndarray, int]):
    """One of two cues, three blank steps, and then a prompt: the reward is 1 for naming the cue."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = Box(0, 1, (3,)), Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.eye(3)[self.cue], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.time += 1
        over = self.time == 5
        return np.array([0, 0, self.time == 4]), float(over and action == self.cue), over, False, {}
