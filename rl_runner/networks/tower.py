"""From an observation to a vector, through an encoder and a core."""

import torch
from torch import Tensor, nn

from rl_runner.interfaces import CoreConfig, Encoder, Observation, TaskSpec
from rl_runner.networks.encoder import AutoConfig
from rl_runner.networks.normalizers import Normalizer


class AlreadyEncoded(Encoder):
    """The encoder of a tower that is given the output of another tower's encoder."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.output_size = size

    def forward(self, features: Tensor) -> Tensor:
        return features


class NoFeatures(Encoder):
    """The encoder of a tower that reads only the privileged view."""

    output_size = 0

    def forward(self, features: Tensor) -> Tensor:
        return features[..., :0].float()


class Tower(nn.Module):
    """With a `privileged_size`, the core reads that view as well.

    With an `extra_size`, it reads that many further inputs, which are given to `after_encoder`.
    The encoder is the one that the run chose, unless another is given.
    """

    def __init__(
        self,
        spec: TaskSpec,
        core: CoreConfig,
        privileged_size: int = 0,
        encoder: Encoder | None = None,
        extra_size: int = 0,
    ) -> None:
        super().__init__()
        self.encoder = encoder or (spec.encoder or AutoConfig()).build(spec.observation_space)
        self.reads_raw = core.whole_network
        self.privileged = Normalizer(privileged_size) if privileged_size else None
        self.input_size = self.encoder.output_size + extra_size + privileged_size
        self.core = core.build(self.input_size)

    def forward(
        self, observation: Observation, state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.after_encoder(self.encoder(observation.features), observation, state, first)

    def after_encoder(
        self,
        encoded: Tensor,
        observation: Observation,
        state: Tensor,
        first: Tensor,
        extra: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        x = encoded if extra is None else torch.cat([encoded, extra], dim=-1)
        x = self._with_privileged(x, observation)
        elapsed = x.new_ones(first.shape) if observation.elapsed is None else observation.elapsed
        return self.core(x, state, first, elapsed)

    def read(self, observation: Observation) -> Tensor:
        """What the core is given."""
        return self._with_privileged(self.encoder(observation.features), observation)

    def _with_privileged(self, x: Tensor, observation: Observation) -> Tensor:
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
