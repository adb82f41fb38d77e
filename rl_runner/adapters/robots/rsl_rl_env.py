"""An env in rsl_rl's interface, seen as a Gymnasium `VectorEnv` that resets on the same step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Space
from gymnasium.vector import AutoresetMode
from torch import Tensor

from rl_runner.errors import UserError
from rl_runner.interfaces import State


def has_rsl_rl_interface(made: Any) -> bool:
    return all(hasattr(made, name) for name in ("get_observations", "num_actions", "step"))


class RslRlSimulator:
    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, env: Any) -> None:
        self.env, self.num_envs, self.task_name = env, env.num_envs, type(env).__name__
        self.users_env, self.inner = env, getattr(env, "unwrapped", env)
        self.render_mode = getattr(self.inner, "render_mode", None)
        self.metadata = getattr(self.inner, "metadata", {})
        if not hasattr(first := env.get_observations(), "keys"):
            raise UserError(
                f"{self.task_name}.get_observations must return groups by name, as it does since "
                'rsl_rl 3. Return {"policy": ..., "critic": ...}, and do so in step too.'
            )
        self.single_observation_space = space_of(first)
        self.single_action_space = Box(-np.inf, np.inf, (env.num_actions,))

    def reset(self, *, seed: int | None = None) -> Any:
        if seed is not None:
            torch.manual_seed(seed)
            if callable(getattr(self.env, "seed", None)):
                self.env.seed(seed)
        if hasattr(self.env, "reset"):
            self.env.reset()
        else:
            self._time_out()
        return self.env.get_observations(), {}

    def step(self, actions: Tensor) -> Any:
        obs, reward, done, extras = self.env.step(actions)
        done = done.bool().view(-1)
        timed_out = done & extras.get("time_outs", torch.zeros_like(done)).bool().view(-1)
        info = {key: value for key, value in extras.items() if key != "episode"}
        info.setdefault("log", extras.get("episode"))  # Older tasks give their log that name.
        return obs, reward, done > timed_out, timed_out, info

    def render(self) -> Any:
        return self.inner.render()

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()

    def state_dict(self) -> State:
        return {}  # With this, a run can save the env beneath.

    def load_state_dict(self, state: State) -> None:
        pass

    def _time_out(self) -> None:
        """The interface has no reset, so bring every episode to its time limit."""
        env = self.env
        env.episode_length_buf = torch.zeros_like(env.episode_length_buf) + env.max_episode_length
        done = env.step(torch.zeros(self.num_envs, env.num_actions, device=env.device))[2]
        if not done.all():
            raise UserError(
                f"{self.task_name} has no reset(), and its episodes do not end when "
                "episode_length_buf passes max_episode_length. Give it a reset() for all its envs."
            )


def space_of(observation: Any) -> Space[Any]:
    """Return the space of one env, given a batch of observations as arrays or groups of them."""
    if hasattr(observation, "keys"):
        groups: Mapping[str, Any] = observation
        return Dict([(name, space_of(group)) for name, group in groups.items()])
    if observation.dtype == torch.uint8:
        return Box(0, 255, tuple(observation.shape[1:]), np.uint8)
    return Box(-np.inf, np.inf, tuple(observation.shape[1:]))
