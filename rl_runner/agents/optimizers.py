"""Adam with gradient clipping, and the Polyak update of target networks."""

from collections.abc import Iterable
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn
from torch._utils import _flatten_dense_tensors as flatten
from torch._utils import _unflatten_dense_tensors as unflatten

from rl_runner.interfaces import State
from rl_runner.networks.normalizers import Normalizer


class Adam:
    """PyTorch's fused AdamW. Frozen parameters are left alone.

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
        self.parameters, self.max_norm, self.max_value = list(parameters), max_norm, max_value
        self.eps, self.weight_decay, self.rate_factor = eps, weight_decay, rate_factor
        self.steps = self.parameters[0].new_zeros(())
        self.means = self.steps.new_zeros(sum(part.numel() for part in self.parameters))
        self.squares = torch.zeros_like(self.means)
        self.moments = [
            list(unflatten(each, self.parameters)) for each in (self.means, self.squares)
        ]

    def trained(self) -> list[Tensor]:
        return [part for part in self.parameters if part.requires_grad]

    def clip(self, grads: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Clip the grads of the `trained` parameters. Also return their norm before."""
        if not grads:
            return grads, torch.zeros_like(self.steps)
        joined = flatten(grads)
        norm = joined.square().sum().sqrt()
        if self.max_norm:
            joined = joined / (norm / self.max_norm).clamp_min(1)
        if self.max_value:
            joined = joined.clamp(-self.max_value, self.max_value)
        return list(unflatten(joined, grads)), norm

    @torch.no_grad()
    def step(self, grads: list[Tensor], learning_rate: Tensor, skip: Tensor | None = None) -> None:
        """Follow the grads from `clip`, unless `skip` is 1 rather than 0."""
        if not grads:
            return
        tensors = [self.parameters, *self.moments]
        if len(grads) < len(self.parameters):
            is_trained = [part.requires_grad for part in self.parameters]
            tensors = [list(compress(each, is_trained)) for each in tensors]
        weights, means, squares = tensors
        self.steps += 1 if skip is None else 1 - skip
        torch._fused_adamw_(
            weights,
            grads,
            means,
            squares,
            [],
            [self.steps] * len(grads),
            lr=learning_rate if self.rate_factor == 1 else learning_rate * self.rate_factor,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self.weight_decay,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
            found_inf=skip,
        )

    def restart(self) -> None:
        """Forget the moments, whose bias correction would be wrong for a newly trained part."""
        for moments in self.state_dict().values():
            moments.zero_()

    def state_dict(self) -> State:
        return {"steps": self.steps, "means": self.means, "squares": self.squares}

    def load_state_dict(self, state: State) -> None:
        for name, ours in self.state_dict().items():
            ours.copy_(state[name])


class UnitAdam(Adam):
    """After each step, every row of some matrices is rescaled to unit length.

    Before a norm, a row that grew would change nothing but slow its own learning. Each of `norms`
    is a norm's scale[D] and any shift[D], which together are rescaled to a length of √D.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        matrices: Iterable[Tensor],
        max_norm: float | None,
        norms: Iterable[list[Tensor]] = (),
    ) -> None:
        super().__init__(parameters, max_norm=max_norm)
        self.matrices, self.norms = list(matrices), list(norms)

    @torch.no_grad()
    def step(self, grads: list[Tensor], learning_rate: Tensor, skip: Tensor | None = None) -> None:
        super().step(grads, learning_rate, skip)
        for matrix in self.matrices:
            if matrix.requires_grad:
                matrix.div_(torch.linalg.vector_norm(matrix, dim=1, keepdim=True))
        for parts in self.norms:
            if parts[0].requires_grad:
                length = torch.linalg.vector_norm(torch.cat(parts))
                torch._foreach_div_(parts, length / len(parts[0]) ** 0.5)


class Polyak:
    """Moves target networks towards the online ones, with any batch norm's running statistics."""

    def __init__(self, targets: nn.Module, online: nn.Module) -> None:
        self.targets, self.online = _averaged_tensors(targets), _averaged_tensors(online)

    @torch.no_grad()
    def step(self, tau: float) -> None:
        torch._foreach_lerp_(self.targets, self.online, tau)


def _averaged_tensors(network: nn.Module) -> list[Any]:
    """A target's `Normalizer` is updated directly, and an infinite bound has no average."""
    layers = [layer for layer in network.modules() if not isinstance(layer, Normalizer)]
    buffers = [buffer for layer in layers for buffer in layer.buffers(recurse=False)]
    averaged = [b for b in buffers if b.dtype is torch.float32 and b.isfinite().all()]
    return [*network.parameters(), *averaged]
