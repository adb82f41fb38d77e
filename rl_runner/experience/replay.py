"""A replay buffer, which holds the newest steps in as few bytes as their task allows.

A step's position is the number of steps that were added before it, counting every env's. Its place
in the ring follows from that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_runner.backends.nested import map_leaves
from rl_runner.experience.batch import (
    EXTRA,
    NEXT,
    Batch,
    Columns,
    as_batch,
    observation_columns,
    observation_in,
)
from rl_runner.experience.n_step import Joined, join_steps
from rl_runner.experience.packing import Packer
from rl_runner.experience.store import NONE, Store, step_bytes
from rl_runner.interfaces import Observation, State, TaskSpec
from rl_runner.spaces import Flattener, choices

Drawn = tuple[Columns, Columns]  # These are steps and their next observations, both still packed.

CPU = torch.device("cpu")
FEWEST_ROWS_WITH_IDLE = 3  # Any three steps of an env hold one that is not idle.
SPARE_DRAWS = 64  # With these, a draw is all but sure to hold a step that is not idle.
DRAWN_TOGETHER_BYTES = 2**21  # Small minibatches are drawn together, which saves calls.


def replay_bytes(spec: TaskSpec, capacity: int, num_envs: int) -> int:
    flatten = Flattener(spec.observation_space)
    features = torch.from_numpy(np.zeros((1, flatten.size), flatten.dtype))
    packed = Packer(spec.observation_space).pack(spec.pack(features))
    return (capacity + 2 * num_envs) * step_bytes(spec, packed.nbytes, mask_bits=1)


class Usage(NamedTuple):
    """What a learner wants of a replay buffer."""

    device: torch.device = CPU
    gamma: float = 1.0
    n_steps: int = 1  # A drawn step joins up to this many.
    parts: tuple[str, ...] = ()  # These parts of an observation are kept, beside features and mask.


class Replay(Store):
    """It holds `capacity` steps, rounded up to whole rows. Masks are stored as bits.

    The column "idle" marks steps that are never drawn. It exists only once there has been one.
    """

    def __init__(
        self,
        spec: TaskSpec,
        capacity: int,
        num_envs: int,
        has_idle_steps: bool = False,
        usage: Usage = Usage(),  # noqa: B008 (it cannot change)
    ) -> None:
        rows = max(-(-capacity // num_envs), has_idle_steps * FEWEST_ROWS_WITH_IDLE)
        super().__init__(rows, num_envs, usage.device)
        self.packer = Packer(spec.observation_space)
        self.spec, self.usage, self.idle_count = spec, usage, 0
        self.n_steps = usage.n_steps  # A learner may lower this for a while.
        self.mask_size = int(choices(spec.action_space)[0].sum()) if spec.masked else 0
        # Each entry holds the eight flags that one byte of a mask stands for.
        flags = np.unpackbits(np.arange(256, dtype=np.uint8)).view(np.int64)
        self.flags_of_byte = torch.from_numpy(flags).to(self.device)

    @property
    def steps(self) -> int:
        """The steps that were ever added, apart from idle ones."""
        return self.added * self.num_envs - self.idle_count

    @property
    def positions(self) -> range:
        """The positions of the steps that it still holds."""
        return range(max(self.added - self.rows, 0) * self.num_envs, self.added * self.num_envs)

    def places(self, positions: Tensor) -> Tensor:
        return positions % self.columns["final"].numel()

    def add(self, steps: Columns) -> None:
        """Add the steps[T, N] that a collector has reviewed."""
        outcome = {name: steps[name] for name in ("reward", "terminated")}
        outcome |= {name: values for name, values in steps.items() if name.startswith(EXTRA)}
        if "idle" in steps:
            self.idle_count += int(steps["idle"].sum())
            if "idle" not in self.columns:
                self.column("idle", steps["idle"][0]).zero_()
        if "idle" in self.columns:
            outcome["idle"] = steps.get("idle", torch.zeros_like(steps["terminated"]))
        now, following = (self._stored(observation_in(steps, prefix)) for prefix in ("", NEXT))
        added = now | outcome, following, steps["truncated"]
        self.write(*map_leaves(added, lambda column: column.to(self.device)))

    def add_episode(self, observation: Observation, outcome: Columns) -> None:
        """Add observation[T + 1] and outcomes[T], to a buffer of one env."""
        observation = observation._replace(features=self.packer.pack(observation.features))
        steps = observation_columns(observation.at(slice(-1))) | outcome
        steps |= observation_columns(observation.at(slice(1, None)), NEXT)
        steps["truncated"] = torch.arange(len(outcome["reward"])) == len(outcome["reward"]) - 1
        self.add({name: column.unsqueeze(1) for name, column in steps.items()})

    def cut_episodes(self) -> None:
        """End the episodes in play as a time limit would, since the task is about to restart."""
        if self.added:
            newest = self.positions[-self.num_envs :]
            places = self.places(torch.arange(newest.start, newest.stop, device=self.device))
            self.keep_finals(places, self.take_next(places))

    def minibatches(self, count: int, size: int) -> Iterator[Drawn]:
        row_bytes = self.columns["features"][0, 0].nbytes + self.mask_size
        together = max(DRAWN_TOGETHER_BYTES // (size * self.n_steps * row_bytes), 1)
        for done in range(0, count, together):
            number = min(together, count - done)
            pieces = map_leaves(self.sample(number * size), lambda column: column.split(size))
            for i in range(number):
                steps, following = ({k: v[i] for k, v in side.items()} for side in pieces)
                yield steps, following

    def sample(self, count: int) -> Drawn:
        """Draw steps evenly."""
        return self.steps_at(self.draw(count))

    def steps_at(self, positions: Tensor) -> Drawn:
        """Return the steps at positions[B], each joined with those that follow it."""
        places, is_cut = self.windows(positions)
        outcome = self.take(["reward", "terminated"], places)
        joined = join_steps(outcome["reward"], outcome["terminated"], is_cut, self.usage.gamma)
        return self.gather(positions, joined)

    def draw(self, count: int) -> Tensor:
        """Return the positions[count] of steps that are not idle."""
        held = self.positions
        if "idle" not in self.columns:
            return held.start + torch.randint(len(held), (count,), device=self.device)
        # Drawing again until none is idle would make a GPU wait, so it draws more than it needs.
        tries = 2 * count + SPARE_DRAWS
        positions = held.start + torch.randint(len(held), (tries,), device=self.device)
        idle = self.columns["idle"].take(self.places(positions))
        chosen = torch.arange(count, device=self.device) % (~idle).sum().clamp_min(1)
        return positions[idle.byte().argsort(stable=True)[chosen]]

    def windows(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the places[n_steps, B] of each step and the next ones, and where they are cut."""
        end = self.positions.stop
        ahead = self.num_envs * torch.arange(self.n_steps, device=self.device)
        following = positions + ahead[:, None]
        places = self.places(following.where(following < end, positions))
        is_cut = (following + self.num_envs >= end) | (self.columns["final"].take(places) != NONE)
        if "idle" in self.columns:
            is_cut[:-1] |= self.columns["idle"].take(places[1:])
        return places, is_cut

    def gather(self, positions: Tensor, joined: Joined) -> Drawn:
        names = [n for n in self.columns if n in Observation._fields or n.startswith(EXTRA)]
        steps = self.take(names, self.places(positions))
        steps |= {name: getattr(joined, name) for name in ("reward", "terminated", "discount")}
        steps["length"], last = joined.length, positions + (joined.length - 1) * self.num_envs
        return self._with_flags(steps), self._with_flags(self.take_next(self.places(last)))

    def _with_flags(self, columns: Columns) -> Columns:
        if self.mask_size:
            flags = self.flags_of_byte.take(columns["mask"].long()).view(torch.bool)
            columns["mask"] = flags[:, : self.mask_size]
        return columns

    def merged(self, this: Drawn, that: Drawn) -> Drawn:
        """Make one minibatch of two, which may come from two buffers of the same kind."""
        steps, following = (
            {name: torch.cat([values, other[name]]) for name, values in own.items()}
            for own, other in zip(this, that, strict=True)
        )
        return steps, following

    def batch(self, drawn: Drawn) -> Batch:
        steps, following = drawn
        batch = as_batch(steps, self.unpack(steps))
        return batch._replace(next_obs=self.unpack(following), discount=steps["discount"])

    def _stored(self, observation: Observation) -> Columns:
        """Map an observation[T, N], as a collector has packed it, to this buffer's columns."""
        features = observation.features
        if not self.packer.is_needed:
            features = self.spec.pack(features.flatten(0, 1)).unflatten(0, features.shape[:2])
        stored = {"features": features}
        if observation.mask is not None:
            stored["mask"] = _as_bits(observation.mask)
        parts = {name: getattr(observation, name) for name in self.usage.parts}
        return stored | {name: part for name, part in parts.items() if part is not None}

    def unpack(self, columns: Columns) -> Observation:
        features = self.spec.unpack(self.packer.unpack(columns["features"]))
        return observation_in(columns)._replace(features=features)

    def state_dict(self) -> State:
        return super().state_dict() | {"idle_count": self.idle_count}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.idle_count = state["idle_count"]


def _as_bits(mask: Tensor) -> Tensor:
    """Pack a mask[..., A] into bytes, the first flag in the highest bit, as np.packbits does."""
    flags = torch.nn.functional.pad(mask, (0, -mask.shape[-1] % 8)).contiguous().view(torch.int64)
    # The product moves the lowest bit of each of the eight bytes into the highest byte.
    return ((flags * (0x8040201008040201 - 2**64)) >> 56).byte()
