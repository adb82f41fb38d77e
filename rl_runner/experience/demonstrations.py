"""A second replay buffer, which holds a dataset's episodes and is never overwritten."""

import hashlib
from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor

from rl_runner.errors import UserError
from rl_runner.experience.datasets import INFO_KEYS, Dataset
from rl_runner.experience.replay import Replay
from rl_runner.interfaces import Observation


class Demonstrations:
    def __init__(
        self,
        dataset: Dataset,
        replay: Replay,
        to_stored: Callable[[Tensor], Tensor],
        example: Observation,
    ) -> None:
        """Fill an empty buffer of one env. `example` is an observation from the task itself."""
        self.source, self.replay, self.greatest_return = dataset.source, replay, 0.0
        returns, digest, gamma = [], hashlib.sha256(), replay.usage.gamma
        for observation, action, reward, is_terminated in dataset.episodes():
            terminated = torch.zeros_like(reward, dtype=torch.bool)
            terminated[-1] = is_terminated
            outcome = {"reward": reward, "terminated": terminated}
            outcome["extra.action"] = to_stored(action.to(example.features.device))
            replay.add_episode(self._like(example, observation), outcome)

            for values in (observation.features, action, reward, terminated):
                digest.update(values.numpy().tobytes())
            to_come = accumulate(reward.tolist()[::-1], lambda later, now: now + gamma * later)
            self.greatest_return = max(self.greatest_return, *map(abs, to_come))
            returns.append(float(reward.sum()))
        self.checksum = digest.hexdigest()
        self.description = (
            f"The demonstrations are {len(returns):,} episodes of {replay.added:,} steps in all, "
            f"with a mean return of {sum(returns) / len(returns):.4g}."
        )

    def _like(self, example: Observation, observation: Observation) -> Observation:
        """Keep only those optional parts of the observations that the run's own buffer has."""
        parts = {}
        for name in ("mask", *self.replay.usage.parts):
            wanted, given = getattr(example, name), getattr(observation, name)
            if wanted is None:
                continue
            if given is None or given[0].numel() != wanted[0].numel():
                other = " Or set algo.privileged_critic=false." if name == "privileged" else ""
                raise UserError(
                    f"The dataset {self.source} lacks the task's info[{INFO_KEYS[name]!r}], which "
                    f"this run reads. Record it with its infos, as rl-eval does.{other}"
                )
            parts[name] = given.reshape(len(given), *wanted.shape[1:])
        return Observation(observation.features, **parts)
