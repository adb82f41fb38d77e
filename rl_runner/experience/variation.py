"""How much the rewards, observations and actions of some steps vary, for the logs."""

import math
from typing import Any

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from rl_runner.experience.batch import NEXT, Columns

SAMPLED_OBSERVATIONS = 32
NEAR_BOUND = 0.01  # This is a share of an action's range.


class Variation:
    def __init__(self, actions: Space[Any], device: torch.device) -> None:
        self.edges = None
        if isinstance(actions, Box) and actions.is_bounded():
            margin = NEAR_BOUND * (actions.high - actions.low)
            edges = actions.low + margin, actions.high - margin
            self.edges = [torch.tensor(edge.ravel(), device=device).float() for edge in edges]
        self.latest: dict[str, Tensor] = {}

    def measure(self, steps: Columns, action: Tensor) -> None:
        """Take reviewed steps[T, N], and their action[T, N, ...]."""
        reward = steps["reward"].reshape(*action.shape[:2], -1)
        idle = steps.get("idle", torch.zeros_like(steps["terminated"])).unsqueeze(2)
        seen = steps[NEXT + "features"].flatten(0, 1)
        seen = seen[:: math.ceil(len(seen) / SAMPLED_OBSERVATIONS)].float()
        self.latest = {
            "reward_min": reward.masked_fill(idle, math.inf).min(),
            "reward_max": reward.masked_fill(idle, -math.inf).max(),
            "observation_std": (seen - seen[0]).std(0, correction=0).mean(),
        }
        if self.edges:
            action = action.reshape(-1, len(self.edges[0]))
            at_bound = (action <= self.edges[0]) | (action >= self.edges[1])
            self.latest["actions_at_bounds"] = at_bound.float().mean()

    def take(self) -> dict[str, float]:
        values = torch.stack([value.float() for value in self.latest.values()]).tolist()
        return {k: v for k, v in zip(self.latest, values, strict=True) if math.isfinite(v)}
