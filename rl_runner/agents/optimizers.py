"""How our own agents move weights: by Adam, or towards another network's."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.interfaces import State


class Optimizer(ABC):
    """Its parameters become views of one vector, and its gradient is one vector too."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        max_norm: float | None = None,
        max_value: float | None = None,
    ) -> None:
        self.parameters, self.max_norm, self.max_value = list(parameters), max_norm, max_value
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)

    def clip(self, grads: Tensor) -> tuple[Tensor, Tensor]:
        """Clip the vector that joins all the parameters' grads. Also return its norm before."""
        norm = grads.square().sum().sqrt()
        if self.max_norm:
            grads = grads / (norm / self.max_norm).clamp_min(1)
        return grads.clamp(-self.max_value, self.max_value) if self.max_value else grads, norm

    @abstractmethod
    def step(self, grads: Tensor, learning_rate: float) -> None:
        """Follow a vector from `clip`."""

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        for name, ours in self.state_dict().items():
            ours.copy_(state[name])


class Averager(Optimizer):
    """Gradient descent at a fixed rate. On half a squared error, that is a running average."""

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        super().__init__(parameters)
        self.rate = rate

    def step(self, grads: Tensor, learning_rate: float) -> None:
        self.weights.sub_(grads, alpha=self.rate)


class Adam(Optimizer):
    """PyTorch's fused AdamW, with gradient clipping.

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
        super().__init__(parameters, max_norm, max_value)
        self.eps, self.weight_decay, self.rate_factor = eps, weight_decay, rate_factor
        self.steps = self.weights.new_zeros(())
        self.means, self.squares = torch.zeros_like(self.weights), torch.zeros_like(self.weights)

    def step(self, grads: Tensor, learning_rate: float) -> None:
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


class UnitAdam(Adam):
    """After each step, every row of some matrices is rescaled to unit length.

    Before a norm, a row that grew would change nothing but slow its own learning.
    """

    def __init__(
        self, parameters: Iterable[Tensor], matrices: Iterable[Tensor], max_norm: float | None
    ) -> None:
        super().__init__(parameters, max_norm=max_norm)
        self.matrices = [matrix.detach() for matrix in matrices]

    def step(self, grads: Tensor, learning_rate: float) -> None:
        super().step(grads, learning_rate)
        for matrix in self.matrices:
            matrix.div_(torch.linalg.vector_norm(matrix, dim=1, keepdim=True))


@torch.no_grad()
def polyak_update(targets: list[Any], weights: list[Any], tau: float) -> None:
    """Move a target network's parameters the share `tau` of the way to the online ones."""
    torch._foreach_lerp_(targets, weights, tau)
