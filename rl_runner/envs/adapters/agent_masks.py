"""The action mask of one PettingZoo agent, which comes in its observation or in its `info`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from rl_runner import spaces
from rl_runner.envs.adapters.masks import flat_mask
from rl_runner.errors import RunError, UserError


class AgentMask:
    def __init__(self, agent: str, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.agent, self.action_space = agent, action_space
        counts, _ = spaces.choices(action_space)
        self.all_legal, self.starts = np.ones(counts.sum(), bool), counts.cumsum() - counts
        is_observed = spaces.observes_mask(observation_space, action_space)
        self.source = "observation" if is_observed else None  # An `info` may still bring one.

    def read(self, observation: Any, info: Any) -> np.ndarray:
        """Return mask[options] for an agent that is about to act."""
        if isinstance(info, Mapping) and "action_mask" in info and self.source != "observation":
            self.source, given = "info", flat_mask(info["action_mask"])
        elif self.source == "observation":
            given = flat_mask(observation["action_mask"])
        elif self.source:
            raise UserError(
                f"The info of {self.agent} had an action_mask before, so it needs one whenever "
                "that agent is to act."
            )
        else:
            return self.all_legal
        mask = given.astype(bool)
        if mask.shape != self.all_legal.shape or (mask != given).any():
            raise UserError(
                f"The action mask of {self.agent} is {given}, but {self.action_space} needs "
                f"{len(self.all_legal)} entries: 1 for each legal option, and 0 for the rest."
            )
        if not np.logical_or.reduceat(mask, self.starts).all():
            raise RunError(f"The action mask of {self.agent} leaves it no legal action.")
        return mask
