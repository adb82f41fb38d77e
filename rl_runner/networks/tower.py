"""From an observation to a vector, through an encoder and a core."""

import torch
from torch import Tensor, nn

from rl_runner.interfaces import CoreConfig, Observation, TaskSpec
from rl_runner.networks.encoder import Encoder
from rl_runner.networks.normalizers import Normalizer


class Tower(nn.Module):
    """With a `privileged_size`, the core reads that view as well."""

    def __init__(self, spec: TaskSpec, core: CoreConfig, privileged_size: int = 0) -> None:
        super().__init__()
        self.encoder = Encoder(spec.observation_space)
        self.reads_raw = core.whole_network
        self.privileged = Normalizer(privileged_size) if privileged_size else None
        self.core = core.build(self.encoder.output_size + privileged_size)

    def forward(
        self, observation: Observation, state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        x = self.read(observation)
        elapsed = x.new_ones(first.shape) if observation.elapsed is None else observation.elapsed
        return self.core(x, state, first, elapsed)

    def read(self, observation: Observation) -> Tensor:
        """What the core is given."""
        x = self.encoder(observation.features)
        if self.privileged is None:
            return x
        return torch.cat([x, self.privileged(observation.privileged)], dim=-1)

    def feed_forward(self, features: Tensor) -> Tensor:
        """Map features[N, D] to y[N, output_size], for a core with no state."""
        return self.core.feed_forward(self.encoder(features))

    def update_statistics(self, observation: Observation) -> None:
        if not self.reads_raw:  # an encoder changes nothing until its first update
            self.encoder.update(observation.features)
        if self.privileged is not None and observation.privileged is not None:
            self.privileged.update(observation.privileged)


def update_statistics(network: nn.Module, observation: Observation) -> None:
    """Take observations into the running statistics of every tower in a network."""
    for module in network.modules():
        if isinstance(module, Tower):
            module.update_statistics(observation)
