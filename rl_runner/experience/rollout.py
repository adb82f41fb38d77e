"""A stretch of on-policy experience, and its division into minibatches of equal sequences."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from gymnasium.spaces import flatdim
from torch import Tensor

from rl_runner.interfaces import Observation, TaskSpec
from rl_runner.spaces import Flattener

SCALAR_BYTES = 40  # rewards, flags, values and the like, for each step of each copy
OBJECT_BYTES = 8000  # Python's own, for each step of the batch


class Rollout(NamedTuple):
    """T steps of N copies. Observations are raw; shapes start with [T, N] unless noted."""

    observation: Observation
    first: Tensor  # the observation is an episode's first
    state: Tensor  # [T + 1, N, S] the recurrent state before each step, and after the last
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    successor: Observation  # what each action truly led to, before any reset
    notes: dict[str, Tensor]  # whatever the agent recorded as it acted


def transition_bytes(spec: TaskSpec) -> int:
    """One step of one copy, with its successor."""
    features = flatdim(spec.observation_space) * Flattener(spec.observation_space).dtype.itemsize
    observation = features + 4 * spec.privileged_size
    return 2 * observation + 4 * flatdim(spec.action_space) + SCALAR_BYTES


def rollout_bytes(spec: TaskSpec, state_size: int, n_steps: int, num_envs: int) -> int:
    """The peak, when the steps have been stacked and their pieces are not yet freed."""
    return n_steps * (2 * num_envs * (transition_bytes(spec) + 4 * state_size) + OBJECT_BYTES)


class Sequences(NamedTuple):
    """Runs of consecutive steps, each from one copy. Nothing is padded."""

    rows: Tensor  # [length, B] into a flattened [T * N]

    def take(self, values: Tensor) -> Tensor:
        """Map values[T, N, ...] to [length, B, ...]."""
        picked = values.flatten(0, 1).index_select(0, self.rows.flatten())
        return picked.unflatten(0, self.rows.shape)

    def take_first(self, values: Tensor) -> Tensor:
        """Map values[T, N, ...] to [B, ...], at the start of each sequence."""
        return values.flatten(0, 1).index_select(0, self.rows[0])


def minibatches(rollout: Rollout, batch_size: int, length: int) -> Iterator[Sequences]:
    """Cover the rollout once, in random order, with `batch_size` steps in each minibatch."""
    (steps, num_envs), device = rollout.first.shape, rollout.first.device
    count = steps // length * num_envs
    # A CUDA graph can surely hold a sort.
    order = (
        torch.randperm(count)
        if rollout.first.is_cpu
        else torch.rand(count, device=device).argsort()
    )
    rows = torch.arange(steps * num_envs, device=device).view(-1, length, num_envs)
    shuffled = rows.transpose(0, 1).flatten(1).index_select(1, order)
    return map(Sequences, shuffled.split(batch_size // length, dim=1))
