"""Tiny Gymnasium tasks whose answers are known, and some that misbehave."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple


def picture(side):
    pixels = np.zeros((12, 12, 3), np.uint8)
    pixels[:, 6 * side : 6 * side + 6, 0] = 200
    return pixels


# Each is a space, and how a coin's side (0 or 1) is shown in it.
OBSERVATIONS = {
    "box": (Box(-1, 1, (2,)), lambda side: np.float32([side, 0])),
    "huge": (Box(0, 1e7, (1,), np.float64), lambda side: np.array([5e6 + 1e5 * side])),
    "tiny": (Box(0, 1, (1,)), lambda side: np.float32([1e-7 * side])),
    "scalar": (Box(0, 1, ()), lambda side: np.array(side, np.float32)),
    "grid": (Box(0, 9, (2, 3), np.int64), lambda side: np.full((2, 3), 9 * side)),
    "picture": (Box(0, 255, (12, 12, 3), np.uint8), picture),
    "discrete": (Discrete(3, start=-1), lambda side: 2 * side - 1),
    "multi_discrete": (MultiDiscrete([2, 3]), lambda side: np.array([1, 2 * side])),
    "multi_binary": (MultiBinary(2), lambda side: np.int8([1, side])),
    "nested": (
        Dict(view=Box(0, 255, (12, 12, 3), np.uint8), pair=Tuple([Discrete(2), Box(0, 1, (1,))])),
        lambda side: {"view": picture(0), "pair": (side, np.float32([0.5]))},
    ),
    "text": (Text(3), lambda side: "abc"),
    "mismatched": (Dict(speed=Box(0, 1, (2,))), lambda side: {"speed": np.zeros(3)}),
}
# Each is a space, and the right action for each side.
ACTIONS = {
    "discrete": (Discrete(2), [0, 1]),
    "offset": (Discrete(3, start=-5), [-3, -5]),
    "lopsided": (
        Box(np.float32([100, -0.01]), np.float32([300, 0])),
        [[140, -0.002], [260, -0.008]],
    ),
    "matrix": (Box(0, 1, (2, 1), np.float64), [[[0.2], [0.8]], [[0.8], [0.2]]]),
    "multi_discrete": (MultiDiscrete([2, 4], start=[1, -2]), [[1, 1], [2, -2]]),
    "multi_binary": (MultiBinary(3), [[1, 0, 1], [0, 1, 1]]),
    "unbounded": (Box(-np.inf, np.inf, (1,)), [[0], [1]]),
    "dict": (Dict(turn=Discrete(2)), [None, None]),
    "words": (Dict(say=Text(3)), [None, None]),
}


class Match(gymnasium.Env):
    """One step: see a coin, and answer it. The best return is `worth`."""

    def __init__(self, observation="box", action="discrete", worth=1.0):
        self.observation_space, self.show = OBSERVATIONS[observation]
        self.action_space, self.answers = ACTIONS[action]
        self.worth = worth

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.show(self.side), {}

    def step(self, action):
        space, answer = self.action_space, np.array(self.answers[self.side])
        assert space.contains(action), f"{action!r} is outside {space}"
        if isinstance(space, Box):
            reward = 1 - np.abs((action - answer) / (space.high - space.low)).mean()
        else:
            reward = np.mean(action == answer)
        info = {"is_success": reward > 0.9, "side": self.side}
        return self.show(self.side), self.worth * reward, True, False, info


class Cue(gymnasium.Env):
    """Name at the last step a coin shown only at the first. Without memory, the return is 0.5."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def __init__(self, length=4, privileged=False, continuous=False):
        self.length, self.privileged = length, privileged
        if continuous:
            self.action_space = Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.steps = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.side - 1, 0]), self.info()

    def step(self, action):
        self.steps += 1
        ended = self.steps == self.length
        reward = float(ended and np.round(action).item() == self.side)
        return np.float32([0, self.steps == self.length - 1]), reward, ended, False, self.info()

    def info(self):
        return {"privileged": [self.side]} if self.privileged else {}


class Pause(gymnasium.Env):
    """Say whether the last interval was long. Only `info["elapsed"]` tells."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.long = int(self.np_random.integers(2))
        return np.float32([self.np_random.normal(0.5, 0.1)]), {"elapsed": 0.1 + 2 * self.long}

    def step(self, action):
        return np.float32([0]), float(action == self.long), True, False, {}


class Steady(gymnasium.Env):
    """A reward of 1 at every step, for ever, so the value is 1 / (1 - gamma)."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def __init__(self, continuous=False, actions=1, falls_at=None):
        """If `falls_at` is given, that one step of the env's whole life terminates."""
        self.steps, self.falls_at = 0, falls_at
        if continuous:
            self.action_space = Box(-1, 1, (actions,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([0]), 1.0, self.steps == self.falls_at, False, {}


class Masked(gymnasium.Env):
    """Higher actions pay more, but each step forbids one of them, which the observation hides."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.deal()

    def step(self, action):
        assert self.legal[action], "a masked action was taken"
        reward = float(action == np.flatnonzero(self.legal)[-1])
        observation, info = self.deal()
        return observation, reward, False, False, info

    def deal(self):
        self.legal = np.arange(4) != self.np_random.integers(2, 4)
        return np.float32([0]), self.info()

    def info(self):
        return {"action_mask": self.legal.astype(np.int8)}


class MaskedByMethod(Masked):
    def info(self):
        return {}

    def action_masks(self):
        return self.legal


class Faulty(Steady):
    """Misbehaves at its 40th step. A NaN or an infinity comes sooner, and stays."""

    def __init__(self, fault):
        self.fault, self.steps = fault, 0
        Path(f"{os.getpid()}.pid").touch()

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {"action_mask": [1, 1]}

    def step(self, action):
        self.steps += 1
        observation, reward, legal = np.float32([0]), 1.0, [1, 1]
        is_due = self.steps == 40 or (self.steps > 36 and self.fault in ("observation", "reward"))
        match self.fault if is_due else None:
            case "raise":
                raise ZeroDivisionError("the gearbox jammed")
            case "exit":
                os._exit(7)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                Path("hanging").touch()
                time.sleep(600)
            case "observation":
                observation = np.float32([np.nan])
            case "reward":
                reward = np.inf
            case "shape":
                observation = np.float32([0, 0])
            case "mask":
                legal = [0, 0]
        return observation, reward, False, False, {"action_mask": legal}


class OnlyOne(Match):
    """A simulator that allows one instance."""

    open = False

    def __init__(self):
        assert not OnlyOne.open, "the simulator is already running"
        OnlyOne.open = True
        super().__init__()

    def close(self):
        OnlyOne.open = False


class Chatty(Match):
    def step(self, action):
        os.write(1, b"the simulator says hello\n")
        return super().step(action)


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount=100):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


for task in (Match, Cue, Pause, Faulty, OnlyOne, Chatty):
    gymnasium.register(f"{task.__name__}-v0", task)
for task in (Steady, Masked, MaskedByMethod):
    gymnasium.register(f"{task.__name__}-v0", task, max_episode_steps=5)
gymnasium.register("Endless-v0", Steady)
