"""Tiny tasks with goals, in the form of Gymnasium-Robotics."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

KEYS = ("observation", "achieved_goal", "desired_goal")


class NoReward(gymnasium.Env):
    """Move to a far and small goal in four dimensions, which random actions never find."""

    observation_space = Dict({key: Box(-1, 1, (4,)) for key in KEYS})
    action_space = Box(-1, 1, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.zeros(4, np.float32)
        self.goal = np.float32(self.np_random.choice([-0.6, 0.6], 4))
        return self.seen(), {}

    def step(self, action):
        self.place = np.clip(self.place + 0.3 * action, -1, 1)
        reward = float(self.judge(self.place, self.goal))
        return self.seen(), reward, False, False, {"is_success": reward}

    def seen(self):
        return dict(zip(KEYS, (self.place, self.place, self.goal), strict=True))

    def judge(self, achieved, desired):
        return np.linalg.norm(achieved - desired, axis=-1) < 0.25


class Reach(NoReward):
    def compute_reward(self, achieved, desired, info):
        return self.judge(achieved, desired)


class NeedsInfo(NoReward):
    def compute_reward(self, achieved, desired, info):
        return np.array([each["distance"] for each in info])


class Pays(Reach):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 0.1, *rest


class Bits(gymnasium.Env):
    """Flip one bit a step until all match the goal, which ends the episode."""

    observation_space = Dict({key: MultiBinary(8) for key in KEYS[1:]})
    action_space = Discrete(8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=8, dtype=np.int8)
        self.goal = self.bits ^ self.np_random.permutation(np.int8([1] * 4 + [0] * 4))
        return self.seen(), {}

    def step(self, action):
        self.bits = self.bits ^ np.int8(np.arange(8) == action)
        done = self.compute_terminated(self.bits, self.goal, {})
        return self.seen(), done - 1.0, done, False, {"is_success": done}

    def seen(self):
        return {"achieved_goal": self.bits, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())


for task in (NoReward, Reach, NeedsInfo, Pays, Bits):
    gymnasium.register(f"{task.__name__}-v0", task, max_episode_steps=8)
