"""A rollout of a compiled task and a compiled policy, in NumPy, with the copies cut into shards.

Each shard plays all its steps alone, and PyTorch is not called until they have all ended.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from rl_runner.experience.collector import Collector, Decision
from rl_runner.experience.nested import leaves, map_leaves
from rl_runner.experience.rollout import Rollout
from rl_runner.interfaces import Observation, Step

# (step, copies, observation, state, first), with arrays in place of tensors here and in its result
DecideArrays = Callable[[int, slice, Observation, Array, Array], Decision]
Share = Callable[[Callable[[slice], Any], int], list[Any]]  # (work, copies): it calls the work


def collect_arrays(
    collector: Collector, decide: DecideArrays, n_steps: int, share: Share
) -> Rollout:
    """Gives just what `collector.collect` would."""
    step_arrays: Any = collector.env.step_arrays
    start = map_leaves(
        (collector.observation, collector.state, collector.first), torch.Tensor.numpy
    )
    whole: dict[str, Any] = {}  # one set of arrays[T, N, ...] for all shards, made by the first

    def room_for(part: Array) -> Array:
        return np.empty((n_steps, collector.env.num_envs, *part.shape[1:]), part.dtype)

    def play(copies: slice) -> None:
        observation, state, first = map_leaves(start, lambda part: part[copies])
        for t in range(n_steps):
            decision = decide(t, copies, observation, state, first)
            step: Step = step_arrays(copies, decision.action)
            if t == 0:
                record = whole.setdefault("record", map_leaves((decision, step), room_for))
                columns = leaves(record)
            for column, part in zip(columns, leaves((decision, step)), strict=True):
                column[t, copies] = part
            observation, state, first = (
                step.observation,
                decision.state,
                step.terminated | step.truncated,
            )

    share(play, collector.env.num_envs)
    decisions, steps = map_leaves(whole["record"], torch.from_numpy)
    return collector.complete(decisions, steps, reviewed=False)
