"""A Gymnasium task whose behaviour a test can change under a stored run."""

import os
import signal
import tempfile

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from tests.helpers import SMALL_PPO

ODD = f"algo=ppo env=gym env.id=tests.run.odd_task:Odd-v0 {SMALL_PPO} eval.episodes=4"


class Odd(gymnasium.Env):
    """An episode is four steps that each pay 1. The variable ODD_MODE chooses what goes wrong."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, render_mode=None, prices=None):
        self.mode, self.render_mode = os.environ.get("ODD_MODE"), render_mode
        self.total_steps = 0
        if self.mode == "chdir":
            os.chdir(tempfile.mkdtemp(dir="."))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.last_action = 0, None
        return np.float32([0]), {}

    def step(self, action):
        self.total_steps += 1
        reward, midway = 1.0, self.total_steps == 14  # The checks at a run's start take fewer.
        match self.mode:
            case "flipped":
                reward = -1.0
            case "alternate":  # With nothing to see, only a policy that samples can alternate.
                reward = float(self.last_action == 1 - action)
            case "broken" if midway:
                raise ZeroDivisionError("the gearbox jammed")
            case "SIGTERM" | "SIGHUP" if midway:
                signal.raise_signal(signal.Signals[self.mode])
        self.steps, self.last_action = self.steps + 1, action
        return np.float32([0]), reward, self.steps == 4, False, {}

    def render(self):
        return np.full((4, 4, 3), 50 * self.steps, np.uint8)


gymnasium.register("Odd-v0", Odd)
