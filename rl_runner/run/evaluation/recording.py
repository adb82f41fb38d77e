"""Keeping the episodes that an evaluation plays, for a dataset."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.backends.nested import map_leaves
from rl_runner.errors import UserError
from rl_runner.experience.datasets import Episode, write_dataset
from rl_runner.interfaces import BatchedEnv, Observation, Step


def check_recording(env: BatchedEnv, baseline: str | None) -> None:
    if env.spec.agents:
        raise UserError("A dataset holds one agent, and this task has several. Leave out record.")
    if baseline and baseline not in env.baselines():
        known = ", ".join(env.baselines()) or "none"
        raise UserError(f"record_baseline={baseline} is unknown. This task has: {known}.")


class RecordedEnv:
    """Stands in for an evaluation's task. It keeps each env's first game of a wave."""

    def __init__(self, env: BatchedEnv) -> None:
        self.env = env
        self.episodes: list[Episode] = []
        self.unfinished: dict[int, list[Any]] = {}  # By env, this has each step so far.

    def reset_to(self, first_episode: int, seed: int) -> Observation:
        self._end_wave()
        self.seen = self.env.reset_to(first_episode, seed)
        self.playing = np.ones(self.env.num_envs, bool)
        return self.seen

    def pause(self, envs: np.ndarray) -> None:
        self.playing &= ~envs
        self.env.pause(envs)

    def step(self, action: Tensor) -> Step:
        taken = action.clone()  # The task may change its own.
        step = self.env.step(action)
        parts = self.seen, taken, step.reward, step.final_observation, step.terminated
        has_ended = (step.terminated | step.truncated).tolist()
        for i in np.flatnonzero(self.playing).tolist():
            if step.idle is None or not step.idle[i]:
                own = map_leaves(parts, lambda part, i=i: part[i].to("cpu", copy=True))  # type: ignore[misc]
                self.unfinished.setdefault(i, []).append(own)
                if has_ended[i]:
                    self._finish(i)
                    self.playing[i] = step.partial is not None and step.partial[i]
        self.seen = step.observation
        return step

    def write(self, name: str, player: str) -> Path:
        self._end_wave()
        return write_dataset(name, self.env.spec, self.episodes, player)

    def _end_wave(self) -> None:
        """The episodes that the evaluation cut count as truncated."""
        for i in list(self.unfinished):
            self._finish(i)

    def _finish(self, i: int) -> None:
        seen, actions, rewards, finals, terminated = zip(*self.unfinished.pop(i), strict=True)
        parts = zip(*seen, finals[-1], strict=True)
        observation = Observation._make(None if p[0] is None else torch.stack(p) for p in parts)
        self.episodes.append(
            Episode(observation, torch.stack(actions), torch.stack(rewards), bool(terminated[-1]))
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)
