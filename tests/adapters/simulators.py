"""A vector simulator whose episodes are known in advance, in each way of resetting."""

from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

from rl_runner.backends.nested import map_leaves

MODES = ("same_step", "next_step", "disabled")
VIEW = Box(0, 9, (2,))
RESET_REWARD = 1000.0  # It would show in any return, target or statistic that it reached.


def length_of(env, episode):
    """Episodes of 2 and 4 steps terminate, and those of 3 and 5 are truncated."""
    return 2 + (env + episode * (env + 1)) % 4


def transition(time, length):
    """Return the reward, `terminated` and `truncated` of the step that starts at `time`."""
    over = time + 1 == length
    return time + 1.0, over & (length % 2 == 0), over & (length % 2 == 1)


class Countdown(VectorEnv):
    """It shows [time, length], pays 1, 2, 3, ... whatever is done, and reuses its buffers."""

    pay = 1

    def __init__(self, num_envs, mode="same_step", box=False, device=None, final=True, extra=False):
        self.num_envs, self.mode, self.device = num_envs, mode, device
        self.gives_final, self.extra = final, extra
        self.metadata = {"autoreset_mode": AutoresetMode[mode.upper()]}
        self.single_observation_space = VIEW
        self.single_action_space = Box(-1, 1, (1,)) if box else Discrete(2)
        self.obs, self.true_steps = np.zeros((num_envs, 2), np.float32), 0

    def reset(self, *, seed=None, options=None):
        if options is None:
            self.episodes, self.true_steps = np.full(self.num_envs, -1), 0
        chosen = self.read(options["reset_mask"]) if options else np.ones(self.num_envs, bool)
        self.restart(chosen)
        self.over = np.zeros(self.num_envs, bool)
        return self.shown((self.obs, self.info()))

    def step(self, actions):
        assert len(self.read(actions)) == self.num_envs
        assert self.mode == "next_step" or not self.over.any(), "An ended episode was stepped."
        reward, terminated, truncated = transition(*self.obs.T)
        self.obs[:, 0] += 1
        self.true_steps += (~self.over).sum()
        reward[self.over], terminated[self.over], truncated[self.over] = RESET_REWARD, False, False
        self.restart(self.over)
        self.over, info = terminated | truncated, self.info() | {"is_success": terminated}
        if self.mode == "same_step":
            last = {"final_obs": self.obs.copy(), "final_info": info} if self.gives_final else info
            self.restart(self.over)
            self.over, info = np.zeros(self.num_envs, bool), last | self.info()
        return self.shown((self.obs, self.pay * reward, terminated, truncated, info))

    def restart(self, chosen):
        self.episodes += chosen
        lengths = length_of(np.arange(self.num_envs), self.episodes)
        self.obs[chosen] = np.stack([0 * lengths, lengths], axis=1)[chosen]

    def info(self):
        return {"privileged": 2 * self.obs} if self.extra else {}

    def read(self, values):
        if self.device:
            assert values.device.type == self.device
        return values.numpy(force=True) if self.device else values

    def shown(self, result):
        if not self.device:
            return result
        return map_leaves(_as_tensors(result), lambda part: part.to(self.device))


def _as_tensors(values):
    if isinstance(values, dict):
        return {key: _as_tensors(part) for key, part in values.items()}
    return tuple(map(_as_tensors, values)) if type(values) is tuple else torch.from_numpy(values)


class OneCountdown(gymnasium.Env):
    """One env of `Countdown`. Only the action that equals the time's parity is legal."""

    observation_space, action_space, level = VIEW, Discrete(2), 0

    def __init__(self, env, masks=None):
        self.env, self.episode, self.masks = env, -1, masks
        if masks == "method":
            self.action_masks = self.mask

    def reset(self, *, seed=None, options=None):
        self.episode = self.episode + 1 if seed is None else 0
        self.time, self.length = 0, length_of(self.env, self.episode)
        return self.shown()

    def step(self, action):
        assert not self.masks or action == self.time % 2
        outcome = transition(self.time, self.length)
        self.time += 1
        obs, info = self.shown()
        return obs, *outcome, info | ({"is_success": True} if outcome[1] else {})

    def mask(self):
        return np.arange(2) == self.time % 2

    def shown(self):
        info = {"action_mask": self.mask()} if self.masks == "info" else {}
        return np.array([self.time, self.length], np.float32), info

    def doubled(self, number):
        return 2 * number + self.level


def of_single_envs(num_envs, mode, masks=None, wrapped=False):
    makers = [lambda env=env: OneCountdown(env, masks) for env in range(num_envs)]
    if mode == "sb3":
        return DummyVecEnv(makers)
    made = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=AutoresetMode[mode.upper()])
    return gymnasium.vector.VectorWrapper(made) if wrapped else made


class Grouped(Countdown):
    """It has the manners of Isaac Lab: tensors in groups, no final observation, one instance."""

    instances: ClassVar[list] = []

    def __init__(self, num_envs):
        if Grouped.instances:
            raise RuntimeError("A simulation context already exists.")
        super().__init__(num_envs, device="cpu", final=False)
        self.single_observation_space = Dict(policy=VIEW, critic=Box(0, 9, (1,)))
        Grouped.instances.append(self)

    def shown(self, result):
        groups = {"policy": result[0], "critic": result[0][:, 1:]}
        return super().shown((groups, *result[1:]))

    def close(self):
        Grouped.instances.remove(self)


class NeverResets(Countdown):
    def step(self, actions):
        self.obs[:, 0] += 1
        over = self.obs[:, 0] >= self.obs[:, 1]
        return self.obs, np.ones(self.num_envs), over, over, {}


def undeclared(num_envs):
    made = Countdown(num_envs)
    made.metadata = {}
    return made


def normalized(num_envs):
    return gymnasium.wrappers.vector.NormalizeObservation(Countdown(num_envs, "next_step"))


def misshapen(num_envs):
    made = Countdown(num_envs)
    made.single_observation_space = Box(0, 9, (3,))
    return made


def three_envs():
    return Countdown(3)


def single(num_envs):
    return OneCountdown(0)


def nothing(num_envs):
    Countdown(num_envs)
