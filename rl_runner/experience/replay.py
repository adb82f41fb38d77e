"""The newest transitions, kept on the CPU in as few bytes as their task allows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_runner.experience.rollout import SCALAR_BYTES, Rollout, transition_bytes
from rl_runner.interfaces import Observation, Positions, State, TaskSpec
from rl_runner.spaces import choices

LEAST_ITERATION_STEPS = 512  # updates from a replay are too frequent to log one by one


class Transitions(NamedTuple):
    """Each part starts with [B]."""

    observation: Observation
    action: Tensor
    reward: Tensor
    terminated: Tensor  # a time limit is not stored: `successor` then bootstraps like any other
    successor: Observation


def replay_bytes(spec: TaskSpec, capacity: int) -> int:
    """Saving holds two more copies for a moment: the tensors, and the file's bytes."""
    if spec.positions is None:
        return 3 * capacity * transition_bytes(spec)
    mask_bytes = int(choices(spec.action_space)[0].sum()) // 8 + 1
    return 3 * capacity * (2 * (spec.positions.size + mask_bytes) + SCALAR_BYTES)


class Replay:
    """A board game's features are stored as its positions, and masks as bits."""

    def __init__(self, spec: TaskSpec, capacity: int) -> None:
        self.positions: Positions | None = spec.positions
        self.mask_size = int(choices(spec.action_space)[0].sum()) if spec.masked else 0
        self.capacity = capacity
        self.added = 0  # ever
        self.columns: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, rollout: Rollout, action: Tensor) -> None:
        """Store a rollout, with action[T, N, ...] in whatever form its agent learns from."""

        def rows(values: Tensor) -> Tensor:
            return values.flatten(0, 1)[-self.capacity :].cpu()

        new = {"action": action, "reward": rollout.reward, "terminated": rollout.terminated}
        new = {name: rows(values) for name, values in new.items()}
        new |= self._pack("observation", rollout.observation.map(rows))
        new |= self._pack("successor", rollout.successor.map(rows))
        self.added += rollout.first.numel()
        places = torch.arange(self.added - len(new["reward"]), self.added) % self.capacity
        for name, values in new.items():
            self._column(name, values)[places] = values

    def sample(self, count: int, device: torch.device) -> Transitions:
        places = torch.randint(len(self), (count,))
        drawn = {name: column[places] for name, column in self.columns.items()}
        return Transitions(
            self._unpack("observation", drawn, device),
            successor=self._unpack("successor", drawn, device),
            **{name: drawn[name].to(device) for name in ("action", "reward", "terminated")},
        )

    def state_dict(self) -> State:
        filled = {name: column[: len(self)] for name, column in self.columns.items()}
        return {"added": self.added, "columns": filled}

    def load_state_dict(self, state: State) -> None:
        self.added = state["added"]
        for name, values in state["columns"].items():
            self._column(name, values)[: len(values)] = values

    def _column(self, name: str, like: Tensor) -> Tensor:
        if name not in self.columns:
            self.columns[name] = like.new_empty(self.capacity, *like.shape[1:])
        return self.columns[name]

    def _pack(self, name: str, seen: Observation) -> dict[str, Tensor]:
        packed = {name: self.positions.compact(seen.features) if self.positions else seen.features}
        if seen.mask is not None:
            packed[f"{name}_mask"] = torch.from_numpy(np.packbits(seen.mask.numpy(), axis=1))
        return packed

    def _unpack(self, name: str, drawn: dict[str, Tensor], device: torch.device) -> Observation:
        features, mask = drawn[name].to(device), None
        if self.mask_size:
            bits = np.unpackbits(drawn[f"{name}_mask"].numpy(), axis=1, count=self.mask_size)
            mask = torch.from_numpy(bits.view(bool)).to(device)
        return Observation(self.positions.expand(features) if self.positions else features, mask)
