"""Gymnasium wrappers that the benchmarks name."""

from typing import Any

from gymnasium import Env
from gymnasium.wrappers import TransformReward


class ScaledReward(TransformReward):
    def __init__(self, env: Env[Any, Any], factor: float) -> None:
        super().__init__(env, lambda reward: factor * float(reward))
