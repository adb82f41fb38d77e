"""A task of MuJoCo Playground, as a vector simulator in JAX that resets on the same step.

Playground's own training wrapper gives no final observation, and starts each env from the same
state every time. This one keeps the final observation, and draws new first states as it goes.
"""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from gymnasium.spaces import Box
from jax import numpy as jnp
from mujoco_playground import wrapper

from rl_runner.adapters.jax_arrays import to_jax
from rl_runner.adapters.robots.rsl_rl_env import space_of
from rl_runner.errors import UserError

REDRAW_STEPS = 50  # A reset costs about a step, so first states are drawn anew only this often.


def jax_device(name: str) -> Any:
    try:
        devices = jax.local_devices(backend=None if name == "auto" else name)
    except RuntimeError:
        raise UserError('env.device=cuda, but JAX finds no GPU. Install "jax[cuda12]".') from None
    if torch.cuda.is_available() and name == "auto" and devices[0].platform == "cpu":
        raise UserError('JAX does not see the GPU. Install "jax[cuda12]", or set env.device=cpu.')
    return devices[0 if devices[0].platform == "cpu" else torch.cuda.current_device()]


class PlaygroundSimulator:
    def __init__(
        self,
        name: str,
        task: Any,
        config: Any,
        num_envs: int,
        device: Any,
        randomize: Callable[..., Any] | None,
        render_mode: str | None,
    ) -> None:
        self.task_name, self.task, self.num_envs = name, task, num_envs
        self.jax_device, self.render_mode = device, render_mode
        self.repeats = config.get("action_repeat", 1)
        self.max_episode_length = self.known_time_limit = config.episode_length // self.repeats
        self.metadata = {"render_fps": 1 / (task.dt * self.repeats)}
        reset_all, self.step_all = jax.vmap(task.reset), jax.vmap(task.step)
        if randomize:
            keys = jax.random.split(jax.random.PRNGKey(random.getrandbits(30)), num_envs)
            varied = wrapper.BraxDomainRandomizationVmapWrapper(task, partial(randomize, rng=keys))
            reset_all, self.step_all = varied.reset, varied.step
        self.draw = jax.jit(lambda key: _typed(reset_all(jax.random.split(key, num_envs))))
        self.advance = jax.jit(self._advance)
        self.single_observation_space = space_of(self.reset()[0])
        self.single_action_space = Box(-1, 1, (task.action_size,))

    @property
    def episode_length_buf(self) -> torch.Tensor:
        return torch.from_dlpack(self.ages)

    @episode_length_buf.setter
    def episode_length_buf(self, ages: torch.Tensor) -> None:
        self.ages = to_jax(ages)

    def reset(self, *, seed: int | None = None) -> Any:
        self.key, self.steps = jax.device_put(jax.random.PRNGKey(seed or 0), self.jax_device), 0
        self.state = self._first_states()
        self.ages = jnp.zeros(self.num_envs, jnp.int32, device=self.jax_device)
        return self.state.obs, {}

    def step(self, actions: jax.Array) -> Any:
        if self.steps % REDRAW_STEPS == 0:
            self.spares = self._first_states()
        self.steps += 1
        self.state, self.ages, result = self.advance(self.state, self.spares, self.ages, actions)
        return result

    def render(self) -> np.ndarray:
        return self.task.render(
            jax.tree.map(lambda part: part[0] if part.ndim else part, self.state)
        )

    def close(self) -> None:
        pass

    def _first_states(self) -> Any:
        self.key, key = jax.random.split(self.key)
        return self.draw(key)

    def _advance(self, state: Any, spares: Any, ages: Any, actions: Any) -> tuple[Any, Any, Any]:
        reward, terminated = jnp.zeros(self.num_envs), jnp.zeros(self.num_envs, bool)
        for _ in range(self.repeats):
            state = self.step_all(state, actions)
            reward += jnp.where(terminated, 0, state.reward)
            terminated |= state.done > 0
        timed_out = ages + 1 >= self.max_episode_length
        ended = terminated | timed_out

        def restarted(first: Any, now: Any) -> Any:
            if now.shape[:1] != ended.shape:  # Warp keeps some arrays for all the envs together.
                return now
            return jnp.where(ended.reshape(-1, *[1] * (now.ndim - 1)), first, now).astype(
                first.dtype
            )

        following = jax.tree.map(restarted, spares, _typed(state))
        info = {"final_obs": state.obs, "log": jax.tree.map(jnp.mean, state.metrics)}
        info["final_info"] = state.metrics
        result = following.obs, reward, terminated, timed_out, info
        return following, jnp.where(ended, 0, ages + 1), result


def _typed(state: Any) -> Any:
    """Give each array a firm type, since a change of type would make JAX compile again."""
    return jax.tree.map(lambda part: jnp.asarray(part, jnp.asarray(part).dtype), state)
