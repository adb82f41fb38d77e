"""A store that holds the newest transitions on the CPU, in as few bytes as their task allows."""

import numpy as np
import torch
from torch import Tensor

from rl_runner.experience.packing import Packer
from rl_runner.experience.store import Batch, Columns, Store, step_bytes
from rl_runner.interfaces import Observation, State, TaskSpec
from rl_runner.spaces import Flattener, choices

UNUSED = ("privileged", "elapsed", "first", "state")  # No off-policy agent reads these.
FEWEST_ROWS_WITH_IDLE = 3  # Any three steps of an env hold one that is not idle.


def replay_bytes(spec: TaskSpec, capacity: int, num_envs: int) -> int:
    flatten = Flattener(spec.observation_space)
    features = torch.from_numpy(np.zeros((1, flatten.size), flatten.dtype))
    packed = Packer(spec.observation_space).pack(spec.pack(features))
    return (capacity + 2 * num_envs) * step_bytes(spec, packed.nbytes, mask_bits=1)


class Replay(Store):
    """It holds `capacity` steps, rounded up to whole rows. Masks are stored as bits."""

    def __init__(
        self, spec: TaskSpec, capacity: int, num_envs: int, has_idle_steps: bool = False
    ) -> None:
        rows = max(-(-capacity // num_envs), has_idle_steps * FEWEST_ROWS_WITH_IDLE)
        super().__init__(rows, num_envs, torch.device("cpu"), spec.observation_space)
        self.spec, self.idle_count = spec, 0
        self.mask_size = int(choices(spec.action_space)[0].sum()) if spec.masked else 0

    @property
    def steps(self) -> int:
        """The steps that were ever added, apart from idle ones."""
        return self.added * self.num_envs - self.idle_count

    def write(self, values: Columns) -> None:
        if "idle" in values:
            self.idle_count += int(values["idle"].sum())
        super().write({name: value for name, value in values.items() if name not in UNUSED})

    def cut_episodes(self) -> None:
        """End the episodes in play as a time limit would, since the task is about to restart."""
        if self.added:
            row = (self.head - 1) % (self.rows + 1)
            envs = torch.arange(self.num_envs)
            self.keep_finals(row, envs, self.take_next(row * self.num_envs + envs))

    def sample(self, count: int) -> tuple[Columns, Columns]:
        """Draw steps evenly, and return them and their next observations, both still packed."""
        places = self._draw(count)
        while "idle" in self.columns and (idle := self.columns["idle"].flatten()[places]).any():
            places[idle] = self._draw(int(idle.sum()))
        names = [name for name in self.columns if name not in ("final", "truncated", "idle")]
        drawn = self.take(names, places), self.take_next(places)
        for columns in drawn if self.mask_size else ():
            bits = np.unpackbits(columns["mask"].numpy(), axis=1, count=self.mask_size)
            columns["mask"] = torch.from_numpy(bits.view(bool))
        return drawn

    def _draw(self, count: int) -> Tensor:
        filled = min(self.added, self.rows)
        places = torch.randint(filled * self.num_envs, (count,))
        return (places + (self.added - filled) * self.num_envs) % self.columns["final"].numel()

    def batch(self, drawn: tuple[Columns, Columns]) -> Batch:
        return self.to_batch(drawn[0])._replace(next_obs=self.unpack(drawn[1]))

    def pack(self, observation: Observation) -> Columns:
        packed = {"features": self.packer.pack(self.spec.pack(observation.features))}
        if observation.mask is not None:
            packed["mask"] = torch.from_numpy(np.packbits(observation.mask.numpy(force=True), 1))
        return packed

    def unpack(self, columns: Columns) -> Observation:
        features = self.spec.unpack(self.packer.unpack(columns["features"]))
        return Observation(features, columns.get("mask"))

    def state_dict(self) -> State:
        return super().state_dict() | {"idle_count": self.idle_count}

    def load_state_dict(self, state: State) -> None:
        """An older replay holds floats for a Box of bools, and for a picture beside a vector."""
        in_bytes = self.packer.is_needed or Flattener(self.spec.observation_space).dtype == np.uint8
        for name in ("columns", "finals"):
            features = state[name].get("features")
            if in_bytes and features is not None and features.is_floating_point():
                state = state | {
                    name: state[name] | {"features": self.packer.pack(features).byte()}
                }
        super().load_state_dict(state)
        self.idle_count = state.get("idle_count", 0)
