"""The one store of experience, which serves rollouts and replays. T counts steps, and N envs."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from gymnasium.spaces import Space, flatdim
from torch import Tensor

from rl_runner.backends.nested import map_leaves
from rl_runner.experience.blocks import blocks_of, fill_from, in_blocks
from rl_runner.experience.packing import Packer
from rl_runner.interfaces import Observation, State, TaskSpec
from rl_runner.networks.recall import Past
from rl_runner.spaces import Flattener, choices

Columns = dict[str, Tensor]

SCALAR_BYTES = 40  # A step's reward, flags, value and the like take no more than this.
NONE = -1  # In the column "final", this marks a step that no time limit cut.


class Batch(NamedTuple):
    """Steps to learn from. Every part starts with [B], or with [length, B] for sequences."""

    observation: Observation
    reward: Tensor
    terminated: Tensor  # The task ended here, so nothing follows.
    extras: Mapping[str, Tensor]  # These are what the agent's `act` and `targets` gave.
    first: Tensor | None = None  # A rollout marks each episode's first observation.
    state: Tensor | None = None  # [B, S] is the recurrent state before a sequence's first step.
    next_obs: Observation | None = None  # A replay gives what the action led to, before any reset.
    # A replay may join several steps. This multiplies the value of `next_obs`, and is 0 at an end.
    discount: Tensor | None = None
    past: Past | None = None  # A replay gives a recurrent network what led to `observation`,
    next_past: Past | None = None  # and what led to `next_obs`.


class Store:
    """A ring of `rows` steps of every env. Each column is [rows + 1, N, ...], in its own dtype.

    An observation is held once: a step's next one is in the next row, and the spare row holds the
    one that awaits its action. Where a time limit cut an episode, the next row begins another, so
    the true last observation goes to `finals`, and the column "final" says where. Given
    the observation's `space`, it keeps pictures as bytes even beside floats.
    """

    def __init__(
        self, rows: int, num_envs: int, device: torch.device, space: Space[Any] | None = None
    ) -> None:
        self.packer = Packer(space)
        self.rows, self.num_envs, self.device = rows, num_envs, device
        self.added = 0  # This counts rows, including those since overwritten.
        self.columns: Columns = {}
        self.finals: Columns = {}
        self.final_count = 0
        self.column("final", torch.tensor(NONE, dtype=torch.int32)).fill_(NONE)

    @property
    def head(self) -> int:
        """The row whose observation awaits its action."""
        return self.added % (self.rows + 1)

    def restart(self) -> None:
        self.added = self.final_count = 0
        self.columns["final"].fill_(NONE)

    def column(self, name: str, like: Tensor) -> Tensor:
        """Return a column, making it at first use for entries like `like[0]`."""
        if name not in self.columns:
            shape = self.rows + 1, self.num_envs, *like.shape[1:]
            self.columns[name] = torch.empty(shape, dtype=like.dtype, device=self.device)
        return self.columns[name]

    def write(self, values: Columns) -> None:
        """Put values[N, ...] in the head row."""
        head = self.head
        for name, value in values.items():
            self.column(name, value)[head] = value

    def advance(self, outcome: Columns, final_obs: Observation) -> None:
        """Complete the head row with its outcome, which holds "truncated", and move to the next."""
        self.write(outcome)
        self.columns["final"][self.head] = NONE
        if outcome["truncated"].any():
            envs = outcome["truncated"].nonzero().squeeze(1)
            self.keep_finals(self.head, envs, self.pack(final_obs.at(envs)))
        self.added += 1

    def keep_finals(self, row: int, envs: Tensor, finals: Columns) -> None:
        """Keep the true next observations of some envs in one row."""
        self.finals = self.finals or map_leaves(finals, lambda new: new[:0].to(self.device))
        if self.final_count + len(envs) > len(self.finals["features"]):
            self._compact_finals()
        slots = self.columns["final"]
        places = slice(self.final_count, self.final_count + len(envs))
        for name, new in finals.items():
            self.finals[name][places] = new
        slots[row, envs.to(self.device)] = torch.arange(places.start, places.stop).to(slots)
        self.final_count = places.stop

    def _compact_finals(self) -> None:
        """Drop those of overwritten rows, and make room for at least one more row's."""
        slots = self.columns["final"]
        live = slots[slots != NONE]
        self.final_count, spare = len(live), len(live) // 2 + self.num_envs
        self.finals = map_leaves(
            self.finals, lambda old: torch.cat([old[live], old.new_empty(spare, *old.shape[1:])])
        )
        slots[slots != NONE] = torch.arange(len(live)).to(slots)

    def take(self, names: Iterable[str], places: Tensor) -> Columns:
        """Gather columns at places[...], each of which is row * N + env."""
        rows = places.flatten()
        taken = {name: self.columns[name].flatten(0, 1).index_select(0, rows) for name in names}
        return {name: v.view(*places.shape, *v.shape[1:]) for name, v in taken.items()}

    def take_next(self, places: Tensor) -> Columns:
        """Gather the true next observations of places[B]. They mean nothing after a termination."""
        names = [name for name in Observation._fields if name in self.columns]
        following = self.take(names, (places + self.num_envs) % self.columns["final"].numel())
        slots = self.columns["final"].flatten()[places]
        if len(cut := (slots != NONE).nonzero().squeeze(1)):
            for name, values in following.items():
                values[cut] = self.finals[name][slots[cut]]
        return following

    def pack(self, observation: Observation) -> Columns:
        parts = observation._replace(features=self.packer.pack(observation.features))._asdict()
        return {name: part for name, part in parts.items() if part is not None}

    def unpack(self, columns: Columns) -> Observation:
        packed = Observation._make(columns.get(name) for name in Observation._fields)
        return packed._replace(features=self.packer.unpack(packed.features))

    def to_batch(self, columns: Columns) -> Batch:
        extras = {k.removeprefix("extra."): v for k, v in columns.items() if k.startswith("extra.")}
        observation, first = self.unpack(columns), columns.get("first")
        return Batch(observation, columns["reward"], columns["terminated"], extras, first)

    def state_dict(self) -> State:
        # The head row has no outcome yet. Clearing it makes equal experience save equal bytes.
        for name in self.columns.keys() - Observation._fields:
            self.columns[name][self.head] = NONE if name == "final" else 0
        self._compact_finals()
        return {
            "added": self.added,
            "columns": map_leaves(self.columns, lambda column: in_blocks(column[: self.added + 1])),
            "finals": map_leaves(self.finals, lambda column: in_blocks(column[: self.final_count])),
        }

    def load_state_dict(self, state: State) -> None:
        self.added = state["added"]
        for name, values in state["columns"].items():
            fill_from(values, self.column(name, blocks_of(values)[0][0]))
        finals = state["finals"].items()
        self.finals = {name: torch.cat(blocks_of(v)).to(self.device) for name, v in finals}
        self.final_count = len(self.finals.get("features", ()))


def step_bytes(spec: TaskSpec, feature_bytes: int | None = None, mask_bits: int = 8) -> int:
    """Estimate what one step of one env takes in a store, with its share of the finals."""
    view = spec.observation_space
    size = feature_bytes or flatdim(view) * Flattener(view).dtype.itemsize
    size += 4 * spec.privileged_size
    if spec.masked:
        size += int(choices(spec.action_space)[0].sum()) * mask_bits // 8 + 1
    # While the finals grow, the old table, its live rows and the new table are all held.
    finals = 5 * size // (spec.time_limit or 50)
    return size + finals + 8 * flatdim(spec.action_space) + SCALAR_BYTES
