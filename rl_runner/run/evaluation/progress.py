"""Telling a caller how far a long evaluation has come."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from rl_runner.interfaces import BatchedEnv, Observation, Step

Progress = Callable[[int, int], None]  # It is given the episodes played so far, and their total.


class WatchedEnv:
    """Stands in for an evaluation's task, and reports after each step, whoever is playing."""

    def __init__(self, env: BatchedEnv, episodes: int, players: int, progress: Progress) -> None:
        self.env, self.progress = env, progress
        self.episodes = env.episode_count or episodes
        self.total = self.episodes * players
        self.earlier = 0
        self.ended = np.zeros(0, bool)  # It has an entry for each episode of the present wave.

    def reset_to(self, first_episode: int, seed: int) -> Observation:
        self.earlier += len(self.ended)
        self.ended = np.zeros(min(self.env.num_envs, self.episodes - first_episode), bool)
        return self.env.reset_to(first_episode, seed)

    def step(self, action: Tensor) -> Step:
        step = self.env.step(action)
        self.ended |= (step.terminated | step.truncated).numpy(force=True)[: len(self.ended)]
        self.progress(self.earlier + int(self.ended.sum()), self.total)
        return step

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)
