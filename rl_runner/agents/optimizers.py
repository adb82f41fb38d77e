"""How our own agents move weights: by Adam, or towards another network's."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from rl_runner.interfaces import State


class Adam:
    """PyTorch's fused AdamW, with gradient clipping. The parameters become views of one vector.

    `torch.optim` costs more to call than to run on networks this small, and seconds to import.
    Only the moments are state: settings always come from the config.
    """

    def __init__(
        self, parameters: Iterable[Tensor], eps: float = 1e-8, weight_decay: float = 0.0
    ) -> None:
        self.parameters = list(parameters)
        self.eps, self.weight_decay = eps, weight_decay
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        self.steps = self.weights.new_zeros(())
        self.means, self.squares = torch.zeros_like(self.weights), torch.zeros_like(self.weights)

    def minimize(
        self, loss: Tensor, learning_rate: float | Tensor, max_norm: float | None = None
    ) -> Tensor:
        """Take one step. Other weights that the loss depends on get no gradient."""
        return self.step(gradient(loss, self.parameters), learning_rate, max_norm)

    def step(
        self,
        slopes: Tensor,
        learning_rate: float | Tensor,
        max_norm: float | None = None,
        max_value: float | None = None,
    ) -> Tensor:
        """Follow a gradient that is laid out like `weights`. Returns its norm before clipping."""
        norm = torch.linalg.vector_norm(slopes)
        if max_norm:
            slopes = slopes / (norm / max_norm).clamp_min_(1)
        if max_value:
            slopes = slopes.clamp(-max_value, max_value)
        self.steps += 1
        torch._fused_adamw_(
            *([self.weights], [slopes], [self.means], [self.squares], [], [self.steps]),
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self.weight_decay,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
        )
        return norm

    def state_dict(self) -> State:
        return {"steps": self.steps, "means": self.means, "squares": self.squares}

    def load_state_dict(self, state: State) -> None:
        for name, ours in self.state_dict().items():
            ours.copy_(state[name])


def gradient(loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """By each parameter in turn, as one vector."""
    slopes = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch._utils._flatten_dense_tensors(slopes)


def numbered(optimizers: Sequence[Adam]) -> dict[str, Adam]:
    """By the names that they have in a checkpoint."""
    return {f"optimizer_{number}": optimizer for number, optimizer in enumerate(optimizers)}


class Follower:
    """Moves a target network's weights towards an online one's."""

    def __init__(self, target: nn.Module, online: nn.Module) -> None:
        self.target, self.online = ([w.detach() for w in n.parameters()] for n in (target, online))

    def follow(self, share: float) -> None:
        torch._foreach_lerp_(self.target, self.online, share)
