"""How our own agents move weights: by Adam, or towards another network's."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from rl_runner.interfaces import State

MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Adam:
    """PyTorch's fused AdamW, with gradient clipping.

    `torch.optim` costs more to call than to run on networks this small, and seconds to import.
    Only the moments are state: settings always come from the config.
    """

    def __init__(
        self, parameters: Iterable[Tensor], eps: float = 1e-8, weight_decay: float = 0.0
    ) -> None:
        self.parameters = list(parameters)
        self.eps, self.weight_decay = eps, weight_decay
        self.steps = [weights.new_zeros(()) for weights in self.parameters]
        self.means = [torch.zeros_like(weights) for weights in self.parameters]
        self.squares = [torch.zeros_like(weights) for weights in self.parameters]

    def minimize(
        self, loss: Tensor, learning_rate: float | Tensor, max_norm: float | None = None
    ) -> Tensor:
        """Take one step. Other weights that the loss depends on get no gradient."""
        return self.step(gradients(loss, self.parameters), learning_rate, max_norm)

    @torch.no_grad()
    def step(
        self,
        slopes: Sequence[Tensor],
        learning_rate: float | Tensor,
        max_norm: float | None = None,
        max_value: float | None = None,
    ) -> Tensor:
        """Follow a gradient for each parameter. Returns their joint norm before any clipping."""
        joined = torch.cat([slope.reshape(-1) for slope in slopes])
        norm = torch.linalg.vector_norm(joined)
        if max_norm:
            joined *= (max_norm / (norm + 1e-6)).clamp_max(1)
        if max_value:
            joined.clamp_(-max_value, max_value)
        pieces = torch._utils._unflatten_dense_tensors(joined, self.parameters)
        torch._foreach_add_(self.steps, 1)
        torch._fused_adamw_(
            *(self.parameters, pieces, self.means, self.squares, [], self.steps),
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
        moments = zip(self.steps, self.means, self.squares, strict=True)
        return {str(i): dict(zip(MOMENTS, own, strict=True)) for i, own in enumerate(moments)}

    def load_state_dict(self, state: State) -> None:
        ours = self.state_dict()
        for index, moments in state.items():
            for name in MOMENTS:
                ours[index][name].copy_(moments[name])


def gradients(loss: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(loss, parameters, materialize_grads=True)


def numbered(optimizers: Sequence[Adam]) -> dict[str, Adam]:
    """By the names that they have in a checkpoint."""
    return {f"optimizer_{number}": optimizer for number, optimizer in enumerate(optimizers)}


class Follower:
    """Moves a target network's weights towards an online one's."""

    def __init__(self, target: nn.Module, online: nn.Module) -> None:
        self.target, self.online = ([w.detach() for w in n.parameters()] for n in (target, online))

    def follow(self, share: float) -> None:
        torch._foreach_lerp_(self.target, self.online, share)
