"""The ring of steps that a replay buffer keeps. T counts steps, and N envs."""

from collections.abc import Iterable

import torch
from gymnasium.spaces import flatdim
from torch import Tensor

from rl_runner.backends.nested import map_leaves
from rl_runner.experience.batch import Columns, take
from rl_runner.experience.blocks import blocks_of, fill_from, in_blocks
from rl_runner.interfaces import Observation, State, TaskSpec
from rl_runner.spaces import Flattener, choices

SCALAR_BYTES = 40  # A step's reward, flags, value and the like take no more than this.
NONE = -1  # In the column "final", this marks a step whose next observation is in the next row.


class Store:
    """A ring of `rows` steps of every env. Each column is [rows + 1, N, ...], in its own dtype.

    An observation is held once: a step's next one is in the next row, and the spare row holds the
    newest. Where a time limit cut an episode, the next row begins another, so the final
    observation goes to `finals`, and the column "final" says where.
    """

    def __init__(self, rows: int, num_envs: int, device: torch.device) -> None:
        self.rows, self.num_envs, self.device = rows, num_envs, device
        self.added = 0  # This counts rows, including those since overwritten.
        self.columns: Columns = {}
        self.finals: Columns = {}
        self.final_count = 0
        self.column("final", torch.tensor(NONE, dtype=torch.int32)).fill_(NONE)

    @property
    def head(self) -> int:
        """The spare row, in which the next step will go."""
        return self.added % (self.rows + 1)

    def column(self, name: str, like: Tensor) -> Tensor:
        """Return a column, making it at first use for entries like `like[0]`."""
        if name not in self.columns:
            shape = self.rows + 1, self.num_envs, *like.shape[1:]
            self.columns[name] = torch.empty(shape, dtype=like.dtype, device=self.device)
        return self.columns[name]

    def write(self, steps: Columns, following: Columns, is_cut: Tensor) -> None:
        """Add steps[T, N], and keep their next observations[T, N] where is_cut[T, N] is set."""
        count = len(is_cut)
        kept = slice(max(count - self.rows, 0), count)
        rows = torch.arange(kept.start, count, device=self.device).add_(self.added) % (
            self.rows + 1
        )
        self.added += count
        for name, values in steps.items():
            self.column(name, values[0]).index_copy_(0, rows, values[kept])
        for name, values in following.items():
            self.columns[name][self.head] = values[-1]
        self.columns["final"].index_fill_(0, rows, NONE)[self.head] = NONE
        row, env = is_cut[kept].nonzero().unbind(1)
        finals = {name: values[kept][row, env] for name, values in following.items()}
        self.keep_finals(rows[row] * self.num_envs + env, finals)

    def keep_finals(self, places: Tensor, finals: Columns) -> None:
        """Keep the next observations[B] of the steps at places[B]."""
        if not len(places):
            return
        self.finals = self.finals or map_leaves(finals, lambda new: new[:0])
        if self.final_count + len(places) > len(self.finals["features"]):
            self._compact_finals(room=len(places))
        start, self.final_count = self.final_count, self.final_count + len(places)
        for name, new in finals.items():
            self.finals[name][start : self.final_count] = new
        slots = torch.arange(start, self.final_count, dtype=torch.int32, device=self.device)
        self.columns["final"].view(-1).index_copy_(0, places, slots)

    def _compact_finals(self, room: int = 0) -> None:
        """Drop those of overwritten rows, and make room for more."""
        slots = self.columns["final"]
        live = slots[slots != NONE]
        self.final_count, spare = len(live), len(live) // 2 + room + self.num_envs
        self.finals = map_leaves(
            self.finals, lambda old: torch.cat([old[live], old.new_empty(spare, *old.shape[1:])])
        )
        slots[slots != NONE] = torch.arange(len(live)).to(slots)

    def take(self, names: Iterable[str], places: Tensor) -> Columns:
        """Gather columns at places[...], each of which is row * N + env."""
        return take(self.columns, names, places)

    def take_next(self, places: Tensor) -> Columns:
        """Gather the true next observations of places[B]. They mean nothing after a termination."""
        names = [name for name in Observation._fields if name in self.columns]
        following = self.take(names, (places + self.num_envs) % self.columns["final"].numel())
        return self.with_finals(following, self.columns["final"].take(places))

    def with_finals(self, observations: Columns, slots: Tensor) -> Columns:
        """Replace observations[...] by those of `finals` wherever slots[...] names one."""
        if not self.final_count:
            return observations
        is_final, rows, replaced = slots != NONE, slots.clamp_min(0).flatten(), {}
        for name, values in observations.items():
            finals = self.finals[name].index_select(0, rows).view_as(values)
            where = is_final.view(*slots.shape, *[1] * (values.dim() - slots.dim()))
            replaced[name] = finals.where(where, values)
        return replaced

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
