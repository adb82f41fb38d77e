"""A store that holds the newest T steps, and deals them out in minibatches."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from rl_runner.experience.store import NONE, Batch, Store
from rl_runner.interfaces import Observation


class Rollout(Store):
    """Observations are raw. `rollout[name]` is a column[T, N, ...].

    The columns are "reward", "terminated", "truncated", "first", "state" and the agent's extras.
    """

    def __getitem__(self, name: str) -> Tensor:
        return self.columns.get(f"extra.{name}", self.columns.get(name))[:-1]  # type: ignore[index]

    @property
    def observation(self) -> Observation:
        return self.unpack(self.columns).at(slice(-1))

    def observations_in_pieces(self) -> Iterator[Observation]:
        """Yield `observation`, a step at a time if unpacking it all would take far more memory."""
        if not self.packer.is_needed:
            yield self.observation
            return
        for row in range(self.rows):
            yield self.unpack({name: column[row] for name, column in self.columns.items()})

    def next_obs(self) -> Observation:
        """Return what each action truly led to, before any reset, as [T, N, ...]."""
        following = self.take_next(torch.arange(self.rows * self.num_envs, device=self.device))
        return self.unpack(following).map(lambda part: part.unflatten(0, (self.rows, -1)))

    def next_part(self, name: str) -> Tensor:
        """Return one part of `next_obs`, other than its features, without gathering the rest."""
        following, slots = self.columns[name][1:].clone(), self["final"]
        if self.final_count:
            following[slots != NONE] = self.finals[name][slots[slots != NONE]]
        return following

    def next_values(
        self, values: Tensor, value_of: Callable[[Observation, Tensor], Tensor]
    ) -> Tensor:
        """Given the values[T, N] of the observations, return those of the true next ones.

        Most are just the next step's. Only those after a time limit or after the last step go to
        `value_of`, which maps an observation[B] and its recurrent state[B, S] to values[B].
        """
        unseen = self["final"] != NONE
        unseen[-1] = True
        places = unseen.flatten().nonzero().squeeze(1)
        state = self.take(["state"], places + self.num_envs)["state"]
        next_values = values.roll(-1, dims=0)
        next_values[unseen] = value_of(self.unpack(self.take_next(places)), state)
        return next_values

    def take_true_steps(self, source: Store) -> None:
        """Fill the rollout with each env's first steps in `source`, leaving out the idle ones."""
        idle, num_envs = source.columns["idle"][: source.added], self.num_envs
        rows = idle.byte().argsort(dim=0, stable=True)[: self.rows]
        places = rows * num_envs + torch.arange(num_envs, device=self.device)
        names = [name for name in source.columns if name not in ("idle", "state")]
        columns = source.take(names, torch.cat([places, places[-1:] + num_envs]))
        # The state after a time limit values the final observation, so an idle step's is no use.
        columns |= source.take(["state"], torch.cat([places[:1], places + num_envs]))
        columns["final"][-1] = NONE
        for name, values in columns.items():
            self.column(name, values[0]).copy_(values)
        self.added, self.finals, self.final_count = self.rows, source.finals, source.final_count

    def attach(self, extras: Mapping[str, Tensor]) -> None:
        """Keep more columns[T, N, ...]. Their memory is reused, as a recorded function needs."""
        for name, values in extras.items():
            self.column(f"extra.{name}", values[0])[:-1] = values

    def minibatches(self, batch_size: int, length: int | None) -> tuple[Tensor, ...]:
        """Cover the rollout once, in random order, with the places of `batch_size` steps each.

        Places are [B], or [length, B] for runs of consecutive steps. Nothing is padded.
        """
        places = torch.arange(self.rows * self.num_envs, device=self.device)
        places = places.view(-1, length or 1, self.num_envs).transpose(0, 1).flatten(1)
        shuffled = places.index_select(1, torch.randperm(places.shape[1], device=self.device))
        return (shuffled if length else shuffled[0]).split(batch_size // (length or 1), dim=-1)

    def batch(self, places: Tensor) -> Batch:
        names = [name for name in self.columns if name not in ("state", "final", "truncated")]
        state = self.take(["state"], torch.atleast_2d(places)[0])["state"]
        return self.to_batch(self.take(names, places))._replace(state=state)
