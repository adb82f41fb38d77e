"""Stand-ins for robot simulators that need a GPU, with the forms that their sources show."""

from types import SimpleNamespace
from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, VectorEnv
from tensordict import TensorDict

LIMIT = 10
made = []  # This has the size of each simulator that has been made.


class Walkers:
    """rsl_rl's interface, with no reset. An episode lasts LIMIT steps, and each pays 1."""

    num_actions, max_episode_length, device = 2, LIMIT, "cpu"

    def __init__(self, num_envs, finite=False):
        made.append(num_envs)
        self.num_envs, self.cfg = num_envs, SimpleNamespace(is_finite_horizon=finite)
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)
        self.position, self.common_step_counter = torch.zeros(num_envs, 2), 0

    def groups(self):
        age = self.episode_length_buf[:, None].float()
        return {"policy": self.position.clone(), "critic": torch.cat([self.position, age], 1)}

    def get_observations(self):
        return TensorDict(self.groups(), [self.num_envs])

    def advance(self, actions):
        self.position = self.position + actions
        self.episode_length_buf += 1
        self.common_step_counter += 1
        done = self.episode_length_buf >= LIMIT
        self.episode_length_buf[done], self.position[done] = 0, torch.rand(int(done.sum()), 2)
        log = {"Episode_Reward/track": torch.tensor([1.0, 3.0]), "clock": self.common_step_counter}
        return torch.ones(self.num_envs), done, {"log": log}

    def step(self, actions):
        reward, done, extras = self.advance(actions)
        return self.get_observations(), reward, done.long(), extras | {"time_outs": done}


class IsaacLab(Walkers, gymnasium.Env):
    """A single Gymnasium env whose values are batches. A process may hold only one."""

    is_open = False
    single_action_space = action_space = Box(-np.inf, np.inf, (2,))
    single_observation_space = observation_space = Dict(
        policy=Box(-np.inf, np.inf, (2,)), critic=Box(-np.inf, np.inf, (3,))
    )
    get_observations = property()  # Only its wrapper for rsl_rl has this.

    def __init__(self, num_envs, finite=False):
        if IsaacLab.is_open:
            raise RuntimeError("Simulation context already exists.")
        IsaacLab.is_open = True
        super().__init__(num_envs, finite)

    def reset(self, *, seed=None, options=None):
        """Like its direct tasks, it spreads the episodes' ages itself."""
        self.episode_length_buf = torch.randint(LIMIT, (self.num_envs,))
        self.position = torch.zeros(self.num_envs, 2)
        return self.groups(), {}

    def step(self, actions):
        reward, done, extras = self.advance(actions)
        return self.groups(), reward, torch.zeros_like(done), done, extras

    def close(self):
        IsaacLab.is_open = False


gymnasium.register("IsaacLab-v0", IsaacLab, disable_env_checker=True)


def isaac_lab(num_envs, **arguments):
    return gymnasium.make("IsaacLab-v0", num_envs=num_envs, **arguments)


class ManiSkill(VectorEnv):
    """A first instance with one env would choose the CPU's physics for the whole process."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (2,))

    def __init__(self, num_envs):
        if made[:1] == [1]:
            raise RuntimeError("GPU PhysX can only be enabled once before any other code.")
        self.walkers, self.num_envs = Walkers(num_envs), num_envs

    def reset(self, *, seed=None, options=None):
        self.walkers.episode_length_buf[:], self.walkers.position[:] = 0, 0
        return self.walkers.position.clone(), {}

    def step(self, actions):
        final = self.walkers.position + actions
        reward, done, _ = self.walkers.advance(actions)
        episode = {"success_once": torch.ones_like(done), "return": LIMIT * reward}
        info = (
            {"final_observation": final, "final_info": {"episode": episode}} if done.any() else {}
        )
        return self.walkers.position.clone(), reward, torch.zeros_like(done), done, info


def mirror(env, obs, actions):
    """Swap the two axes and negate them. The critic's last number, the age, stays."""
    if obs is not None:
        critic = torch.cat([-obs["critic"][:, :2].flip(1), obs["critic"][:, 2:]], 1)
        other = TensorDict({"policy": -obs["policy"].flip(1), "critic": critic}, obs.batch_size)
        obs = torch.cat([obs, other])
    return obs, None if actions is None else torch.cat([actions, -actions.flip(1)])
