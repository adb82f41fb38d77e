"""Tasks and wrappers with one oddity each, as users write them."""

import multiprocessing
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete


class Plain(gymnasium.Env):
    """Shows a random number and pays 1, for four steps."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,), np.float64), Discrete(3)

    def __init__(self, mode=None):
        self.mode = mode

    def look(self):
        return self.np_random.normal(size=1), {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.look()

    def step(self, action):
        self.steps += 1
        obs, info = self.look()
        return obs, 1.0, self.steps == 4, False, info


class Drawing(Plain):
    """Draws from a generator other than its own, even while it is made, and pays what it shows."""

    def __init__(self, mode):
        self.action_space, self.spare = Discrete(3), np.random.default_rng()
        self.draw = {
            "numpy": np.random.random,
            "python": random.random,
            "torch": lambda: torch.rand(()).item(),
            "space": lambda: self.action_space.np_random.random(),
            "unseeded": self.spare.random,
        }[mode]
        self.draw()

    def look(self):
        return np.array([self.draw()]), {}

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, obs.item(), *rest


class SmallSeed(Plain):
    def reset(self, *, seed=None, options=None):
        return np.array([-1.0 if seed is None else seed >= 2**31]), super().reset(seed=seed)[1]


class Winning(Plain):
    """Wins at once a quarter of the time, and only then tells of it. Otherwise it never ends."""

    def step(self, action):
        self.steps += 1
        won = self.steps == 1 and self.np_random.random() < 0.25
        info = {"is_success": True, "prize": 5.0} if won else {}
        if self.mode == "none":
            info.setdefault("is_success", None)
        return np.zeros(1), float(won), won, False, info | {"steps": self.steps}


class Guarded(Plain):
    """Only the action that is the step's number, modulo 3, is legal."""

    def __init__(self, mode):
        self.mode = mode
        if mode == "observation":
            self.observation_space = Dict(action_mask=Box(0, 1, (3,), np.int8), x=Discrete(1))

    def look(self):
        mask = np.eye(3, dtype=np.int8)[self.steps % 3]
        if self.mode == "observation":
            return {"action_mask": mask, "x": 0}, {}
        info = {
            "info": {"action_mask": mask},
            "late": {"action_mask": mask} if self.steps else {},
            "later": {"action_mask": mask} if self.steps == 3 else {},
            "logits": {"action_mask": np.where(mask, 0, -np.inf)},
            "misnamed": {"legal_moves": mask},
        }
        return np.zeros(1), info.get(self.mode, {})

    def step(self, action):
        legal = action == self.steps % 3
        obs, _, *rest = super().step(action)
        return obs, float(legal), *rest


class Scaled(Plain):
    def __init__(self, mode=None, low=None, high=None):
        self.mode = mode
        if high is not None:
            self.action_space = Box(low, high, (1,), np.float64)
        if mode == "bytes":
            self.observation_space = Box(0, 255, (1,), np.uint8)
        if mode == "bounded":
            self.observation_space = Box(-0.1, 0.1, (1,))
        if mode == "frames":
            self.observation_space = Box(0, 255, (2, 4, 8, 8, 3), np.uint8)

    def look(self):
        offset = {"epoch": 1.7e9, "offset": 1e3}.get(self.mode, 0)
        return offset + self.np_random.random(self.observation_space.shape), {}

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, obs.sum() + (1e10 if self.mode == "reward" else 0), *rest


class OldReset(Plain):
    def reset(self):
        return np.zeros(1)


class OldForm(Plain):
    observation_space = Box(-1, 1, (2,))

    def reset(self, **_):
        return np.zeros(2) if self.mode == "reset" else (np.zeros(2), {})

    def step(self, action):
        if self.mode == "step":
            return np.zeros(2), 0.0, True, {}
        if self.mode == "limit":
            return np.zeros(2), 0.0, True, False, {"TimeLimit.truncated": True}
        return np.zeros(2), 0.0, {"a": False}, False, {}


class Arcade(Plain):
    """A game of three lives, each of four steps that pay 10."""

    def __init__(self, mode=None):
        self.mode = mode
        self.ale = SimpleNamespace(lives=lambda: 3 - self.steps // 4)

    def step(self, action):
        self.steps += 1
        over = self.steps == 12
        info = {"episode": {"r": 7000, "l": 48}} if over and self.mode == "reports" else {}
        return self.look()[0], 10.0, over, False, info


class OneLife(gymnasium.Wrapper):
    """Ends an episode at each lost life, as SB3's EpisodicLifeEnv does."""

    over = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.over else (np.zeros(1), {})

    def step(self, action):
        obs, reward, self.over, truncated, info = self.env.step(action)
        return obs, reward, self.unwrapped.steps % 4 == 0, truncated, info


class Centring(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, obs):
        self.mean += 0.1 * (obs - self.mean)
        return obs - self.mean


class Simulated(Plain):
    """Starts a simulator that it never stops, and uses a pool of processes."""

    def __init__(self):
        self.simulator = subprocess.Popen(["sleep", "600"])
        Path(f"{self.simulator.pid}.simulator").touch()
        Path(f"{os.getpid()}.worker").touch()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply_async(time.sleep, [600])
            time.sleep(0.2)
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
            other.terminate()
            assert other.wait(10) < 0

    def step(self, action):
        assert self.simulator.poll() is None, "the simulator has gone"
        return super().step(action)


class Pair:
    """Two agents whose episode ends at the third step, and who tell of it in one way only."""

    possible_agents = ("a", "b")

    def __init__(self, mode):
        self.mode = mode

    def observation_space(self, agent):
        return Box(-1, 1, (1,))

    action_space = observation_space

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return self.each(np.ones(1)) if self.mode == "old_reset" else (self.each(np.ones(1)), {})

    def step(self, actions):
        self.steps += 1
        over, terminated, truncated = self.steps == 3, self.each(False), self.each(False)
        match self.mode:
            case "terminated":
                terminated = self.each(over)
            case "truncated":
                truncated = self.each(over)
            case "one_by_one":
                terminated, truncated = {"a": True} if self.steps == 1 else {}, {"b": over}
            case "all":
                terminated["__all__"] = over
            case "agents" if over:
                self.agents = []
            case "old_step":
                return self.each(np.ones(1)), self.each(1.0), terminated, {}
        return self.each(np.ones(1)), self.each(1.0), terminated, truncated, {}

    def close(self):
        pass


for task in (Plain, Drawing, SmallSeed, Winning, Guarded, Scaled, OldReset, Arcade, Simulated):
    gymnasium.register(f"{task.__name__}-v0", task)
gymnasium.register("OldForm-v0", OldForm, max_episode_steps=5)
