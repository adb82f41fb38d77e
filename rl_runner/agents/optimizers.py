"""How our own agents move weights: by Adam, or towards another network's."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.interfaces import State


class Adam:
    """PyTorch's fused AdamW, with gradient clipping. The parameters become views of one vector.

    `torch.optim` costs more to call than to run on networks this small, and seconds to import.
    Only the moments are state: settings always come from the config.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        *,
        max_norm: float | None = None,
        max_value: float | None = None,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        rate_factor: float = 1.0,
    ) -> None:
        self.parameters = list(parameters)
        self.max_norm, self.max_value, self.rate_factor = max_norm, max_value, rate_factor
        self.eps, self.weight_decay = eps, weight_decay
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        self.steps = self.weights.new_zeros(())
        self.means, self.squares = torch.zeros_like(self.weights), torch.zeros_like(self.weights)

    def clip(self, grads: Tensor) -> tuple[Tensor, Tensor]:
        """Clip the vector that joins all the parameters' grads. Also return its norm before."""
        norm = grads.square().sum().sqrt()
        if self.max_norm:
            grads = grads / (norm / self.max_norm).clamp_min(1)
        return grads.clamp(-self.max_value, self.max_value) if self.max_value else grads, norm

    def step(self, grads: Tensor, learning_rate: float) -> None:
        """Follow a vector from `clip`."""
        self.steps += 1
        torch._fused_adamw_(
            [self.weights],
            [grads],
            [self.means],
            [self.squares],
            [],
            [self.steps],
            lr=learning_rate * self.rate_factor,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self.weight_decay,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
        )

    def state_dict(self) -> State:
        return {"steps": self.steps, "means": self.means, "squares": self.squares}

    def load_state_dict(self, state: State) -> None:
        for name, ours in self.state_dict().items():
            ours.copy_(state[name])


@torch.no_grad()
def polyak_update(targets: list[Any], weights: list[Any], tau: float) -> None:
    """Move a target network's parameters the share `tau` of the way to the online ones."""
    torch._foreach_lerp_(targets, weights, tau)
