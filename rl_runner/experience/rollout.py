"""The newest T steps of N envs, which an on-policy algorithm learns from in minibatches."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from rl_runner.experience.batch import (
    EXTRA,
    NEXT,
    Batch,
    Columns,
    as_batch,
    joined,
    observation_in,
    take,
)
from rl_runner.experience.collector import Collector, Player
from rl_runner.interfaces import Observation


class Rollout:
    """Observations are raw. `rollout[name]` is a column[T, N, ...].

    The columns are "reward", "terminated", "truncated", "first", "state" and the agent's extras.
    Every step is a true one, so no algorithm needs to know of idle or invalid steps.
    """

    def __init__(self, rows: int, collector: Collector) -> None:
        self.rows, self.collector, self.packer = rows, collector, collector.packer
        self.num_envs, self.device = collector.env.num_envs, collector.device
        self.columns: Columns = {}

    def __getitem__(self, name: str) -> Tensor:
        return self.columns[EXTRA + name if EXTRA + name in self.columns else name]

    def collect(self, player: Player) -> None:
        """Play until the rollout is full. Any surplus steps are not learnt from."""
        collector = self.collector
        steps = collector.review(collector.play(player, self.rows))
        if "idle" in steps:
            while (missing := self._missing(steps)) > 0:
                steps = joined([steps, collector.review(collector.play(player, missing))])
            steps = self._true_steps(steps)
        self._keep(steps)

    def _missing(self, steps: Columns) -> int:
        """Every env makes up for its idle steps. Only half need to for invalid ones."""
        usable = ~steps["idle"]
        fewest = (usable | steps["invalid"]).sum(0).min()
        return self.rows - int(fewest.minimum(usable.sum(0).sort().values[self.num_envs // 2]))

    def _true_steps(self, steps: Columns) -> Columns:
        """Gather each env's first true steps. An env with too few is replaced by another's."""
        idle, _ = steps.pop("idle"), steps.pop("invalid")
        is_full = (~idle).sum(0) >= self.rows
        envs, full = torch.arange(self.num_envs, device=self.device), is_full.nonzero()[:, 0]
        envs = envs.where(is_full, full[envs % len(full)])
        rows = idle.byte().argsort(dim=0, stable=True)[: self.rows, envs]
        steps = take(steps, steps, rows * self.num_envs + envs)
        # Where steps were left out, the next one does not follow, as after a time limit.
        steps["truncated"][:-1] |= (rows.diff(dim=0) > 1) > steps["terminated"][:-1]
        return steps

    def _keep(self, columns: Columns) -> None:
        """A trace or a graph reads the same memory each time, so that memory is reused."""
        for name, values in columns.items():
            if name in self.columns and not name.startswith(NEXT):
                self.columns[name].copy_(values)
            else:
                self.columns[name] = values

    def attach(self, extras: Mapping[str, Tensor]) -> None:
        """Keep more columns[T, N, ...], which join each minibatch's `extras`."""
        contiguous = torch.contiguous_format
        self._keep({EXTRA + k: v.clone(memory_format=contiguous) for k, v in extras.items()})

    @property
    def observation(self) -> Observation:
        return self._unpacked(observation_in(self.columns))

    def observations_in_pieces(self) -> Iterator[Observation]:
        """Yield `observation`, a step at a time if unpacking it all would take far more memory."""
        if not self.packer.is_needed:
            yield self.observation
            return
        for row in range(self.rows):
            yield self._unpacked(observation_in(self.columns).at(row))

    def next_obs(self) -> Observation:
        """Return what each action truly led to, before any reset, as [T, N, ...]."""
        return self._unpacked(observation_in(self.columns, NEXT))

    def next_values(
        self, values: Tensor, value_of: Callable[[Observation, Tensor], Tensor]
    ) -> Tensor:
        """Given the values[T, N] of the observations, return those of the true next ones.

        Most are just the next step's. Only those after a time limit or after the last step go to
        `value_of`, which maps an observation[B] and its recurrent state[B, S] to values[B].
        """
        unseen = self["truncated"].clone()
        unseen[-1] = True
        places = unseen.flatten().nonzero().squeeze(1)
        following = take(self.columns, [n for n in self.columns if n.startswith(NEXT)], places)
        unseen_values = value_of(
            self._unpacked(observation_in(following, NEXT)), following[NEXT + "state"]
        )
        next_values = values.roll(-1, dims=0).flatten(0, 1)
        return next_values.index_copy(0, places, unseen_values.to(values)).view_as(values)

    def minibatches(self, batch_size: int, length: int | None) -> tuple[Tensor, ...]:
        """Cover the rollout once, in random order, with the places of `batch_size` steps each.

        Places are [B], or [length, B] for runs of consecutive steps. Nothing is padded.
        """
        places = torch.arange(self.rows * self.num_envs, device=self.device)
        places = places.view(-1, length or 1, self.num_envs).transpose(0, 1).flatten(1)
        shuffled = places.index_select(1, torch.randperm(places.shape[1], device=self.device))
        return (shuffled if length else shuffled[0]).split(batch_size // (length or 1), dim=-1)

    def batch(self, places: Tensor) -> Batch:
        names = [n for n in self.columns if not n.startswith((NEXT, "state", "truncated"))]
        steps = take(self.columns, names, places)
        state = take(self.columns, ["state"], torch.atleast_2d(places)[0])["state"]
        return as_batch(steps, self._unpacked(observation_in(steps)))._replace(state=state)

    def _unpacked(self, packed: Observation) -> Observation:
        return packed._replace(features=self.packer.unpack(packed.features))
