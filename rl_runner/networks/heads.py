"""Action heads: from a core's output to a distribution over actions.

A distribution is a plain tensor of parameters, since `torch.distributions` objects cost more than
the arithmetic. A sample is in the head's own units, and `to_action` maps it to the task's.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn

from rl_runner import spaces
from rl_runner.interfaces.actions import typed_parts
from rl_runner.networks.layers import orthogonal_linear

INITIAL_GAIN = 0.01  # so that a new policy barely depends on what it sees
ILLEGAL_LOGIT = -1e9  # finite, because 0 x -inf is NaN in the entropy
LEAST_STD = 1e-6
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Head(nn.Module, ABC):
    @abstractmethod
    def forward(self, y: Tensor, mask: Tensor | None) -> Tensor:
        """Return the distribution's parameters for y[..., D]."""

    @abstractmethod
    def sample(self, parameters: Tensor, deterministic: bool = False) -> Tensor: ...

    @abstractmethod
    def log_prob(self, parameters: Tensor, sample: Tensor) -> Tensor:
        """Return [...], summed over the parts of an action."""

    @abstractmethod
    def entropy(self, parameters: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the mean over the batch, in nats, with each entry times its weights[...]."""

    @abstractmethod
    def to_action(self, sample: Tensor) -> Tensor:
        """Map sample[N, K] to action[N, *action_space.shape]."""

    @abstractmethod
    def to_sample(self, action: Tensor) -> Tensor:
        """Undo `to_action`."""

    def distance(self, parameters: Tensor, sample: Tensor) -> Tensor:
        """Return [...]: a mean's squared distance from a sample, or a choice's cross-entropy."""
        return -self.log_prob(parameters, sample)


def build_head(
    input_size: int, space: Space[Any], log_std_init: float, std_type: str = "log"
) -> Head:
    if isinstance(space, spaces.COMPOSITE_SPACES):
        return MixedHead(input_size, space, log_std_init, std_type)
    if isinstance(space, Box):
        return GaussianHead(input_size, space, log_std_init, std_type)
    return CategoricalHead(input_size, space)


class Bounds(nn.Module):
    """Maps [-1, 1] onto a Box, clipping what lies outside.

    An entry that lacks a bound keeps the task's own scale, and 0 maps to its value nearest to 0.
    """

    middle: Tensor
    half_range: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, space: Box) -> None:
        super().__init__()
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        self.is_bounded, bounded = space.is_bounded(), np.isfinite(low) & np.isfinite(high)
        nearest = np.clip(0, low, high)
        start, end = np.where(bounded, low, nearest - 1), np.where(bounded, high, nearest + 1)
        values = {"middle": (end + start) / 2, "half_range": (end - start) / 2}
        for name, value in (values | {"low": low, "high": high}).items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32), persistent=False)

    def forward(self, unit: Tensor) -> Tensor:
        if not self.is_bounded:
            action = self.middle + self.half_range * unit.view(-1, *self.middle.shape)
            return action.maximum(self.low).minimum(self.high)
        return self.middle + self.half_range * unit.clamp(-1, 1).view(-1, *self.middle.shape)

    def to_unit(self, action: Tensor) -> Tensor:
        """Map action[N, ...] back to [N, size]. An entry with only one value gives 0."""
        return ((action - self.middle) / self.half_range).nan_to_num().float().flatten(1)


class GaussianHead(Head):
    """The parameters are the means. The stds are learnt apart from the observation.

    What is learnt is their logs or, if `std_type` is "scalar", the stds themselves.
    """

    def __init__(
        self, input_size: int, space: Box, log_std_init: float, std_type: str = "log"
    ) -> None:
        super().__init__()
        self.mean = orthogonal_linear(input_size, space.low.size, INITIAL_GAIN)
        self.learns_logs, first = std_type == "log", torch.full((space.low.size,), log_std_init)
        if self.learns_logs:
            self.log_std = nn.Parameter(first)
        else:
            self.std = nn.Parameter(first.exp())
        self.bounds = Bounds(space)

    def forward(self, y: Tensor, mask: Tensor | None) -> Tensor:
        return self.mean(y)

    def log_stds(self) -> Tensor:
        return self.log_std if self.learns_logs else self.std.clamp_min(LEAST_STD).log()

    def sample(self, parameters: Tensor, deterministic: bool = False) -> Tensor:
        if deterministic:
            return parameters
        return parameters + self.log_stds().exp() * torch.randn_like(parameters)

    def log_prob(self, parameters: Tensor, sample: Tensor) -> Tensor:
        log_std = self.log_stds()
        deviations = (sample - parameters) * (-log_std).exp()
        return -0.5 * deviations.square().sum(-1) - (log_std + HALF_LOG_TWO_PI).sum()

    def entropy(self, parameters: Tensor, weights: Tensor | None = None) -> Tensor:
        entropy = (self.log_stds() + (0.5 + HALF_LOG_TWO_PI)).sum()
        return entropy if weights is None else entropy * weights.mean()

    def to_action(self, sample: Tensor) -> Tensor:
        return self.bounds(sample)

    def to_sample(self, action: Tensor) -> Tensor:
        return self.bounds.to_unit(action)

    def distance(self, parameters: Tensor, sample: Tensor) -> Tensor:
        return (parameters - sample).square().sum(-1)


def choose_option(log_probs: Tensor, deterministic: bool) -> Tensor:
    """Map log_probs[..., options] to the index[...] of the likeliest option, or of a drawn one."""
    if deterministic:
        return log_probs.argmax(-1)
    # The Gumbel trick. The floor keeps the noise finite, so an illegal option never wins.
    noise = torch.empty_like(log_probs).exponential_().clamp_min(1e-20).log()
    return (log_probs - noise).argmax(-1)


class CategoricalHead(Head):
    """K independent choices, which covers Discrete, MultiDiscrete and MultiBinary.

    The parameters are log-probabilities[..., K, most options]; missing options count as illegal.
    With no `input_size`, what it is given is already the logits.
    """

    columns: Tensor
    exists: Tensor
    starts: Tensor

    def __init__(self, input_size: int | None, space: Space[Any]) -> None:
        super().__init__()
        counts, starts = map(torch.from_numpy, spaces.choices(space))
        self.shape = space.shape or ()
        self.logits: nn.Module = nn.Identity()
        if input_size is not None:
            self.logits = orthogonal_linear(input_size, int(counts.sum()), INITIAL_GAIN)
        options = torch.arange(int(counts.max()))
        exists = options < counts[:, None]
        columns = ((counts.cumsum(0) - counts)[:, None] + options) * exists
        for name, value in (("columns", columns), ("exists", exists), ("starts", starts)):
            self.register_buffer(name, value, persistent=False)

    def forward(self, y: Tensor, mask: Tensor | None) -> Tensor:
        legal = self.exists if mask is None else self.exists & self._by_choice(mask)
        return torch.where(legal, self._by_choice(self.logits(y)), ILLEGAL_LOGIT).log_softmax(-1)

    def sample(self, parameters: Tensor, deterministic: bool = False) -> Tensor:
        return choose_option(parameters, deterministic)

    def log_prob(self, parameters: Tensor, sample: Tensor) -> Tensor:
        return parameters.gather(-1, sample.unsqueeze(-1)).sum((-2, -1))

    def entropy(self, parameters: Tensor, weights: Tensor | None = None) -> Tensor:
        # The floor is only for speed: exp is many times slower where it underflows.
        negated = (parameters.clamp_min(-80).exp() * parameters).sum((-2, -1))
        return -(negated if weights is None else negated * weights).mean()

    def to_action(self, sample: Tensor) -> Tensor:
        return (sample + self.starts).view(-1, *self.shape)

    def to_sample(self, action: Tensor) -> Tensor:
        return action.reshape(len(action), -1).long() - self.starts

    def _by_choice(self, flat: Tensor) -> Tensor:
        return flat.index_select(-1, self.columns.flatten()).unflatten(-1, self.columns.shape)


class MixedHead(Head):
    """An independent head for each simple space inside a Dict or a Tuple.

    Parameters, samples and actions are each one row of floats, which joins those of the parts.
    """

    def __init__(self, input_size: int, space: Space[Any], *std: Any) -> None:
        """`std` holds the last arguments of `build_head`."""
        super().__init__()
        self.space, leaves = space, [leaf for _, leaf in spaces.leaves(space)]
        self.heads: Any = nn.ModuleList(build_head(input_size, s, *std) for s in leaves)
        self.sample_sizes = [math.prod(leaf.shape) for leaf in leaves]
        self.shapes = [head(torch.zeros(1, input_size), None).shape[1:] for head in self.heads]

    def forward(self, y: Tensor, mask: Tensor | None) -> Tensor:
        return torch.cat([head(y, None).flatten(y.dim() - 1) for head in self.heads], dim=-1)

    def sample(self, parameters: Tensor, deterministic: bool = False) -> Tensor:
        parts = zip(self.heads, self._parameters_by_part(parameters), strict=True)
        return torch.cat([head.sample(own, deterministic).float() for head, own in parts], dim=-1)

    def log_prob(self, parameters: Tensor, sample: Tensor) -> Tensor:
        own = self._parameters_by_part(parameters), self._samples_by_part(sample)
        parts = zip(self.heads, *own, strict=True)
        return torch.stack([head.log_prob(*given) for head, *given in parts]).sum(0)

    def entropy(self, parameters: Tensor, weights: Tensor | None = None) -> Tensor:
        parts = zip(self.heads, self._parameters_by_part(parameters), strict=True)
        return torch.stack([head.entropy(own, weights) for head, own in parts]).sum()

    def to_action(self, sample: Tensor) -> Tensor:
        parts = zip(self.heads, self._samples_by_part(sample), self.sample_sizes, strict=True)
        rows = [head.to_action(own).reshape(-1, size).float() for head, own, size in parts]
        return torch.cat(rows, dim=-1)

    def to_sample(self, action: Tensor) -> Tensor:
        parts = zip(self.heads, typed_parts(self.space, action), strict=True)
        return torch.cat([head.to_sample(own).float() for head, own in parts], dim=-1)

    def distance(self, parameters: Tensor, sample: Tensor) -> Tensor:
        own = self._parameters_by_part(parameters), self._samples_by_part(sample)
        parts = zip(self.heads, *own, strict=True)
        return torch.stack([head.distance(*given) for head, *given in parts]).sum(0)

    def _parameters_by_part(self, parameters: Tensor) -> list[Tensor]:
        pieces = parameters.split([math.prod(shape) for shape in self.shapes], dim=-1)
        return [own.unflatten(-1, shape) for own, shape in zip(pieces, self.shapes, strict=True)]

    def _samples_by_part(self, sample: Tensor) -> list[Tensor]:
        parts = zip(self.heads, sample.split(self.sample_sizes, dim=-1), strict=True)
        return [own.long() if isinstance(head, CategoricalHead) else own for head, own in parts]
