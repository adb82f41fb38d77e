"""`network=afterstate`: one MLP scores the position that each legal action leads to."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rl_runner.backends.fast_path import has_values
from rl_runner.errors import UserError
from rl_runner.interfaces import BoardSpec, CoreConfig, Observation, TaskSpec
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.networks.mlp import ACTIVATIONS, MlpConfig
from rl_runner.settings import setting


@dataclass
class AfterstateConfig(MlpConfig):
    hidden_sizes: list[int] = setting([128, 64], "The width of each hidden layer.", low=1)
    activation: str = setting(
        "relu", "The activation after each layer.", choices=tuple(ACTIVATIONS)
    )


class Menu(NamedTuple):
    """The actions to score in each of N states, in W slots."""

    inputs: Any  # what a network reads to score them
    actions: Tensor  # [N, W] the action in each slot
    legal: Tensor  # [N, W] the slots that count


class AfterstateScores(nn.Module):
    """Only legal actions cost anything, and a menu is only as wide as its longest list."""

    def __init__(self, spec: TaskSpec, core: CoreConfig, gain: float) -> None:
        super().__init__()
        if not isinstance(spec, BoardSpec):
            raise UserError(
                "network=afterstate needs a board game that shows where each action leads, and "
                "this task does not. Use network=mlp, or env=trictrac."
            )
        self.afterstates = spec.positions.afterstates
        self.core = core.build(spec.positions.afterstate_size)
        self.score = orthogonal_linear(self.core.output_size, 1, gain)

    def menu(self, features: Tensor, mask: Tensor) -> Menu:
        """For features[N, D] and mask[N, A]."""
        if not has_values(mask):  # an export cannot count the legal actions, so it scores them all
            rows, actions = torch.meshgrid(
                *(torch.arange(n, device=mask.device) for n in mask.shape), indexing="ij"
            )
            return Menu(
                self.afterstates(features, rows.flatten(), actions.flatten()), actions, mask
            )
        rows, actions = mask.nonzero(as_tuple=True)
        counts = rows.bincount(minlength=len(mask))
        legal = torch.arange(int(counts.max()), device=mask.device) < counts[:, None]
        return Menu(self.afterstates(features, rows, actions), _spread(actions, legal), legal)

    def of_menu(self, menu: Menu) -> Tensor:
        """Return [N, W]."""
        return _spread(self._score(menu.inputs), menu.legal)

    def of_actions(self, features: Tensor, actions: Tensor) -> Tensor:
        """Return [N], for one action in each state."""
        rows = torch.arange(len(actions), device=actions.device)
        return self._score(self.afterstates(features, rows, actions))

    def forward(
        self, observation: Observation, state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        """As a tower, with a score[T, N, A] for each action: 0 where it is masked."""
        features, mask = observation.features.flatten(0, 1), observation.mask
        assert mask is not None
        return _spread(self._score(self.menu(features, mask.flatten(0, 1)).inputs), mask), state

    def _score(self, afterstates: Tensor) -> Tensor:
        return self.score(self.core.feed_forward(afterstates)).squeeze(-1)


def _spread(values: Tensor, places: Tensor) -> Tensor:
    if not has_values(places):
        return values.view(places.shape) * places
    return values.new_zeros(places.shape).masked_scatter(places, values)
