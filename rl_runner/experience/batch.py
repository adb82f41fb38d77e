"""Steps as named columns, and the minibatches that are drawn from them.

In shapes, T counts steps, N envs, and B the samples of a minibatch.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rl_runner.interfaces import Observation
from rl_runner.networks.recall import Past

Columns = dict[str, Tensor]

NEXT = "next."  # Columns with this prefix hold what an action led to, before any reset.
EXTRA = "extra."  # These hold what the agent's `act` and `targets` gave.
METRIC = "metric."  # These hold the task's metrics.


class Batch(NamedTuple):
    """Steps to learn from. Every part starts with [B], or with [length, B] for sequences."""

    observation: Observation
    reward: Tensor
    terminated: Tensor  # The task ended here, so nothing follows.
    extras: Mapping[str, Tensor]  # These are what the agent's `act` and `targets` gave.
    first: Tensor | None = None  # A rollout marks each episode's first observation.
    state: Tensor | None = None  # [B, S] is the recurrent state before a sequence's first step.
    next_obs: Observation | None = None  # A replay buffer gives this, from before any reset.
    # A replay buffer may join several steps. This multiplies the value of `next_obs`.
    discount: Tensor | None = None
    past: Past | None = None  # It gives a recurrent network the steps before `observation`,
    next_past: Past | None = None  # and those before `next_obs`.


def as_batch(columns: Columns, observation: Observation) -> Batch:
    extras = with_prefix(columns, EXTRA)
    return Batch(
        observation, columns["reward"], columns["terminated"], extras, columns.get("first")
    )


def with_prefix(columns: Columns, prefix: str) -> Columns:
    """Return the columns whose names start with the prefix, named without it."""
    return {name.removeprefix(prefix): v for name, v in columns.items() if name.startswith(prefix)}


def observation_columns(observation: Observation, prefix: str = "") -> Columns:
    parts = zip(Observation._fields, observation, strict=True)
    return {prefix + name: part for name, part in parts if part is not None}


def observation_in(columns: Columns, prefix: str = "") -> Observation:
    return Observation._make(columns.get(prefix + name) for name in Observation._fields)


def take(columns: Columns, names: Iterable[str], places: Tensor) -> Columns:
    """Gather columns[T, N, ...] at places[...], each of which is row * N + env."""
    rows = places.flatten()
    taken = {name: columns[name].flatten(0, 1).index_select(0, rows) for name in names}
    return {name: v.view(*places.shape, *v.shape[1:]) for name, v in taken.items()}


def joined(parts: Sequence[Columns], join: Callable[..., Tensor] = torch.cat) -> Columns:
    """Join columns with `torch.cat` or `torch.stack`. A missing flag is false, and a metric NaN."""
    examples = {name: column for part in parts for name, column in part.items()}

    def blank(part: Columns, name: str) -> Tensor:
        value = torch.nan if name.startswith(METRIC) else False
        return torch.full(part["terminated"].shape, value, device=examples[name].device)

    return {
        name: join([part[name] if name in part else blank(part, name) for part in parts])
        for name in examples
    }
