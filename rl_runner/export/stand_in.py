"""Random observations to check an export on, where the task itself was a Python object."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Tuple
from torch import Tensor

from rl_runner import spaces
from rl_runner.interfaces import BatchedEnv, Observation, Step, TaskSpec

EPISODE_STEPS = 32


class StandIn(BatchedEnv):
    num_envs = 1
    notes = ("The task was a Python object, so the model is checked on random observations.",)

    def __init__(self, spec: TaskSpec) -> None:
        self.spec, self.space = spec, deepcopy(spec.observation_space)
        self.flatten = spaces.Flattener(self.space)
        self.steps = 0

    def reset(self, seed: int) -> Observation:
        self.space.seed(seed)
        return self._observe()

    def step(self, action: Tensor) -> Step:
        self.steps += 1
        seen, ended = self._observe(), torch.tensor([self.steps >= EPISODE_STEPS])
        return Step(seen, torch.zeros(1), ended, ended, final_observation=seen)

    def _observe(self) -> Observation:
        seen = Observation(torch.from_numpy(self.flatten(_draw(self.space))).view(1, -1))
        if not self.spec.masked:
            return seen
        options = int(spaces.choices(self.spec.action_space)[0].sum())
        return seen._replace(mask=torch.ones(1, options, dtype=torch.bool))


def _draw(space: Any) -> Any:
    if isinstance(space, Dict):
        return {key: _draw(part) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(map(_draw, space))
    if isinstance(space, Box) and space.dtype != np.uint8:
        # Bounds often stand in for infinity, so a draw between them could overflow.
        drawn = space.np_random.normal(size=space.shape)
        return np.clip(drawn, space.low, space.high).astype(space.dtype)
    return space.sample()
