"""The three ways in which a Gymnasium task can give an action mask."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from rl_runner import spaces

MaskReader = Callable[[gymnasium.Env[Any, Any], Any, dict[str, Any]], Any]  # (env, obs, info)


def find_mask(
    env: gymnasium.Env[Any, Any], info: dict[str, Any], in_observation: bool = True
) -> MaskReader | None:
    """Return the function that reads a task's mask, given the `info` of a reset."""
    if "action_mask" in info:
        return lambda env, obs, info: info["action_mask"]
    if env.has_wrapper_attr("action_masks"):
        return lambda env, obs, info: env.get_wrapper_attr("action_masks")()
    if in_observation and spaces.observes_mask(env.observation_space, env.action_space):
        return lambda env, obs, info: obs["action_mask"]
    return None


def flat_mask(mask: Any) -> np.ndarray:
    """Gymnasium gives a tuple of masks for a MultiDiscrete space, and sb3-contrib one long one."""
    return np.hstack(mask) if isinstance(mask, tuple) else np.ravel(mask)
