"""A replay buffer for recurrent networks, whose steps come with the sequences that led to them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rl_runner.experience.batch import Batch, Columns
from rl_runner.experience.replay import Drawn, Replay
from rl_runner.experience.store import NONE
from rl_runner.networks.recall import Past

PAST = "past."  # Columns with this prefix are [sequences, slots, ...].
COLD_WEIGHT = 1e-9  # A step of the burn-in is drawn only if the sequences hold no other.


class SequenceReplay(Replay):
    """A network reads each sequence from a zero state, so no stale state is stored.

    It learns from `length` steps, after `burn_in` steps that only fill its memory. A sequence may
    span episodes. Where a time limit cut one, the final observation takes a slot of its own.
    """

    def __init__(self, *args: Any, length: int, burn_in: int) -> None:
        super().__init__(*args)
        self.length, self.burn_in = length, burn_in
        self.slots = burn_in + length + self.usage.n_steps

    def minibatches(self, count: int, size: int) -> Iterator[Drawn]:
        return (self.sample(size) for _ in range(count))

    def sample(self, count: int) -> Drawn:
        """The column "slot" says where in the flattened sequences each step lies."""
        starts = self.draw(-(-count // self.length))
        positions, is_final = self._lay_out(starts)
        past, is_step = self._read(positions, is_final)

        slot = torch.arange(self.slots, device=self.device)
        is_warm = (slot >= self.burn_in) | (past["first"].cumsum(1) > 0)
        weights = is_step * (slot < self.burn_in + self.length) * (is_warm + COLD_WEIGHT)
        # The largest of these random keys are a draw without replacement, and they repeat if few.
        keys = (weights / torch.empty_like(weights).exponential_()).flatten()
        usable = (weights >= weights.max()).sum()
        chosen = keys.argsort(descending=True)[torch.arange(count, device=self.device) % usable]

        steps, following = self.steps_at(positions.flatten()[chosen])
        steps |= {"slot": chosen} | {PAST + name: values for name, values in past.items()}
        return steps, following | {"slot": chosen + steps["length"]}

    def _lay_out(self, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Return each slot's position[S, slots], and whether it holds a final observation."""
        slot = torch.arange(self.slots, device=self.device).repeat(len(starts), 1)
        positions = starts[:, None] + self.num_envs * slot
        is_cut = self.columns["final"].take(self.places(positions)) != NONE
        is_cut &= positions < self.positions.stop
        own_slot = slot + is_cut.cumsum(1) - is_cut.long()
        step = torch.searchsorted(own_slot, slot, right=True) - 1
        return positions.gather(1, step), own_slot.gather(1, step) != slot

    def _read(self, positions: Tensor, is_final: Tensor) -> tuple[Columns, Tensor]:
        """Return the sequences, and which of their slots hold a step that can be learnt from."""
        held, envs, starts = self.positions, self.num_envs, positions[:, :1]
        is_step = (positions < held.stop) & ~is_final
        # Rows past the newest hold nothing yet, so the first step stands in for them.
        shown = self.places(positions.where(positions < held.stop + envs, starts))
        acted = self.places(positions.where(positions < held.stop, starts))
        names = [name for name in ("features", *self.usage.parts) if name in self.columns]
        slots = self.columns["final"].take(shown).where(is_final, NONE)
        past = self.with_finals(self.take(names, shown), slots) | self.take(["extra.action"], acted)
        if "idle" in self.columns:
            is_step &= ~self.columns["idle"].take(acted)

        before = positions - envs
        has_ended = self.columns["terminated"].take(self.places(before))
        has_ended |= self.columns["final"].take(self.places(before)) != NONE
        is_known = (before >= held.start) & (before < held.stop)
        return past | {"first": ((has_ended & is_known) | (before < 0)) & ~is_final}, is_step

    def merged(self, this: Drawn, that: Drawn) -> Drawn:
        shift = this[0][PAST + "first"].numel()
        steps, following = (side | {"slot": side["slot"] + shift} for side in that)
        return super().merged(this, (steps, following))

    def batch(self, drawn: Drawn) -> Batch:
        steps, following = drawn
        past = {k.removeprefix(PAST): v.transpose(0, 1) for k, v in steps.items() if PAST in k}
        now = Past(self.unpack(past), past["first"], past["extra.action"], steps["slot"])
        later = now._replace(slot=following["slot"])
        return super().batch(drawn)._replace(past=now, next_past=later)
