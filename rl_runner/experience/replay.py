"""A store that holds the newest transitions, in as few bytes as their task allows.

A step's position is the number of steps that were added before it, counting every env's. Its place
in the ring follows from that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_runner.backends.nested import map_leaves
from rl_runner.experience.n_step import Joined, join_steps
from rl_runner.experience.packing import Packer
from rl_runner.experience.store import NONE, Batch, Columns, Store, step_bytes
from rl_runner.interfaces import Observation, State, TaskSpec
from rl_runner.spaces import Flattener, choices

Drawn = tuple[Columns, Columns]  # These are steps and their next observations, both still packed.

CPU = torch.device("cpu")
FEWEST_ROWS_WITH_IDLE = 3  # Any three steps of an env hold one that is not idle.
DRAWN_TOGETHER_BYTES = 2**21  # Small minibatches are drawn together, which saves calls.


def replay_bytes(spec: TaskSpec, capacity: int, num_envs: int) -> int:
    flatten = Flattener(spec.observation_space)
    features = torch.from_numpy(np.zeros((1, flatten.size), flatten.dtype))
    packed = Packer(spec.observation_space).pack(spec.pack(features))
    return (capacity + 2 * num_envs) * step_bytes(spec, packed.nbytes, mask_bits=1)


class Usage(NamedTuple):
    """What a learner wants of a replay."""

    device: torch.device = CPU
    gamma: float = 1.0
    n_steps: int = 1  # A drawn step joins up to this many.
    parts: tuple[str, ...] = ()  # These parts of an observation are kept, beside features and mask.


class Replay(Store):
    """It holds `capacity` steps, rounded up to whole rows. Masks are stored as bits."""

    def __init__(
        self,
        spec: TaskSpec,
        capacity: int,
        num_envs: int,
        has_idle_steps: bool = False,
        usage: Usage = Usage(),  # noqa: B008 (it cannot change)
    ) -> None:
        rows = max(-(-capacity // num_envs), has_idle_steps * FEWEST_ROWS_WITH_IDLE)
        super().__init__(rows, num_envs, usage.device, spec.observation_space)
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

    def write(self, values: Columns) -> None:
        if "idle" in values:
            self.idle_count += int(values["idle"].sum())
        super().write({k: value for k, value in values.items() if k not in ("first", "state")})

    def cut_episodes(self) -> None:
        """End the episodes in play as a time limit would, since the task is about to restart."""
        if self.added:
            row = (self.head - 1) % (self.rows + 1)
            envs = torch.arange(self.num_envs, device=self.device)
            self.keep_finals(row, envs, self.take_next(row * self.num_envs + envs))

    def add_episode(self, observation: Observation, outcome: Columns) -> None:
        """Add observation[T + 1] and outcomes[T] at once, to a replay of one env that has room."""
        packed, start = self.pack(observation), self.added
        for name, values in (packed | outcome).items():
            self.column(name, values)[start : start + len(values), 0] = values
        self.added += len(outcome["reward"])
        self.cut_episodes()

    def newest(self, rows: int) -> Columns:
        """Return the reward, terminated and any idle of the newest rows, as [rows, N]."""
        held = self.positions[-rows * self.num_envs :]
        positions = torch.arange(held.start, held.stop, device=self.device).view(-1, self.num_envs)
        names = [name for name in ("reward", "terminated", "idle") if name in self.columns]
        return self.take(names, self.places(positions))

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
        positions = held.start + torch.randint(len(held), (count,), device=self.device)
        if "idle" in self.columns:
            idle = self.columns["idle"].flatten()
            while (missed := idle[self.places(positions)]).any():
                again = torch.randint(len(held), (int(missed.sum()),), device=self.device)
                positions[missed] = held.start + again
        return positions

    def windows(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the places[n_steps, B] of each step and the next ones, and where they are cut."""
        end = self.positions.stop
        ahead = self.num_envs * torch.arange(self.n_steps, device=self.device)
        following = positions + ahead[:, None]
        places = self.places(following.where(following < end, positions))
        is_newest = following + self.num_envs >= end
        return places, is_newest | (self.columns["final"].take(places) != NONE)

    def gather(self, positions: Tensor, joined: Joined) -> Drawn:
        names = [n for n in self.columns if n in Observation._fields or n.startswith("extra.")]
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
        """Make one minibatch of two, which may come from two replays of the same kind."""
        steps, following = (
            {name: torch.cat([values, other[name]]) for name, values in own.items()}
            for own, other in zip(this, that, strict=True)
        )
        return steps, following

    def batch(self, drawn: Drawn) -> Batch:
        steps, following = drawn
        batch = self.to_batch(steps)
        return batch._replace(next_obs=self.unpack(following), discount=steps["discount"])

    def pack(self, observation: Observation) -> Columns:
        packed = {"features": self.packer.pack(self.spec.pack(observation.features))}
        if observation.mask is not None:
            packed["mask"] = torch.from_numpy(np.packbits(observation.mask.numpy(force=True), 1))
        parts = {name: getattr(observation, name) for name in self.usage.parts}
        return packed | {name: part for name, part in parts.items() if part is not None}

    def unpack(self, columns: Columns) -> Observation:
        observation = super().unpack(columns)
        return observation._replace(features=self.spec.unpack(observation.features))

    def state_dict(self) -> State:
        return super().state_dict() | {"idle_count": self.idle_count}

    def load_state_dict(self, state: State) -> None:
        """An older replay holds floats for a Box of bools, and for a picture beside a vector."""
        in_bytes = self.packer.is_needed or Flattener(self.spec.observation_space).dtype == np.uint8
        for name in ("columns", "finals"):
            features = state[name].get("features")
            if in_bytes and isinstance(features, Tensor) and features.is_floating_point():
                state = state | {
                    name: state[name] | {"features": self.packer.pack(features).byte()}
                }
        super().load_state_dict(state)
        self.idle_count = state.get("idle_count", 0)
