"""The action mask of one PettingZoo agent, which comes in its observation or in its `info`."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from rl_runner import spaces
from rl_runner.adapters.reader import flat_mask
from rl_runner.errors import RunError, UserError


class AgentMask:
    def __init__(self, agent: str, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.agent, self.action_space = agent, action_space
        counts, _ = spaces.choices(action_space)
        self.all_legal = np.ones(counts.sum(), bool)
        self.choices = [slice(*ends) for ends in pairwise([0, *counts.cumsum().tolist()])]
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
        entries = given.tolist()  # For so few, a list is faster than an array.
        if len(entries) != len(self.all_legal) or not {0, 1}.issuperset(entries):
            raise UserError(
                f"The action mask of {self.agent} is {given}, but {self.action_space} needs "
                f"{len(self.all_legal)} entries: 1 for each legal option, and 0 for the rest."
            )
        if not all(1 in entries[choice] for choice in self.choices):
            raise RunError(f"The action mask of {self.agent} leaves it no legal action.")
        return given.astype(bool)


def random_action(space: Space[Any], mask: np.ndarray | None) -> Any:
    """Draw a legal action with the space's own generator."""
    if mask is None:
        return space.sample()
    counts, starts = spaces.choices(space)
    scores = np.split(space.np_random.random(len(mask)) + mask, counts.cumsum()[:-1])
    options = starts + [own.argmax() for own in scores]
    return spaces.to_actions(space, options.reshape(1, *space.shape or ()))[0]
