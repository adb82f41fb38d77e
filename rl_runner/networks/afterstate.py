"""`network=afterstate`: one MLP scores the position that each legal action leads to."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from rl_runner.interfaces import CoreConfig, Observation, TaskSpec
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.networks.mlp import ACTIVATIONS, MlpConfig
from rl_runner.settings import setting


@dataclass
class AfterstateConfig(MlpConfig):
    scores_afterstates: ClassVar[bool] = True

    hidden_sizes: list[int] = setting([128, 64], "Width of each hidden layer.", low=1)
    activation: str = setting("relu", "Applied after each layer.", choices=tuple(ACTIVATIONS))


class AfterstateScores(nn.Module):
    """Has a tower's signature, and gives a score[..., A] for each action: 0 where it is masked."""

    def __init__(self, spec: TaskSpec, core: CoreConfig, gain: float) -> None:
        super().__init__()
        assert spec.positions is not None
        self.afterstates = spec.positions.afterstates
        self.core = core.build(spec.positions.afterstate_size)
        self.score = orthogonal_linear(self.core.output_size, 1, gain)

    def forward(
        self, observation: Observation, state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        features, mask = observation.features, observation.mask
        assert mask is not None
        scores = self.of_legal(features.flatten(0, -2), mask.flatten(0, -2))
        return scores.view(mask.shape), state

    def of_legal(self, features: Tensor, mask: Tensor) -> Tensor:
        """Map features[N, D] and mask[N, A] to [N, A]. Only legal actions cost anything."""
        rows, actions = mask.nonzero(as_tuple=True)
        scores = self.score(self.core.feed_forward(self.afterstates(features, rows, actions)))
        return scores.new_zeros(mask.shape).index_put((rows, actions), scores.squeeze(-1))
