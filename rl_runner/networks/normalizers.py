"""Running statistics that bring observations and rewards to a scale near 1.

They change only in `update`, never in a forward pass, so a policy is frozen unless it is training.
"""

import torch
from torch import Tensor, nn

from rl_runner.backends import ranks

CLIP = 10.0  # A standardised value stays within this many stds.


class Normalizer(nn.Module):
    """Standardises the last axis. With `size` 1, all entries share one mean and std.

    Until its first update it only multiplies by `scale`, and clips nothing.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor
    limit: Tensor

    def __init__(self, size: int, scale: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.full((size,), scale))
        self.register_buffer("limit", torch.tensor(torch.inf))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.shift).mul_(self.scale).clamp_(-self.limit, self.limit)

    @torch.no_grad()
    def update(self, x: Tensor) -> None:
        """Merge in the moments of every rank's x[..., size], by Chan's parallel formula."""
        # Summing along the last axis of a copy is several times as fast as along the first.
        columns = x.reshape(-1, len(self.mean)).T
        columns = columns.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        mean, size = columns.mean(1), columns.shape[1]
        moments = [(size, mean, columns.sub_(mean[:, None]).square_().mean(1))]
        if ranks.count() > 1:
            own = torch.stack([torch.full_like(mean, size), *moments[0][1:]])
            moments = [(int(each[0, 0]), each[1], each[2]) for each in ranks.stacked(own)]
        for count, mean, variance in moments:
            if count:
                self.count += count
                share, gap = count / self.count, mean - self.mean
                self.variance += share * (variance - self.variance + (1 - share) * gap.square())
                self.mean += share * gap

        # An added epsilon would erase inputs on a tiny scale; constant ones are left unscaled.
        std = self.variance.sqrt()
        varies = std > 1e-7 * self.mean.abs() + 1e-30
        self.shift.copy_(self.mean)
        self.scale.copy_(torch.where(varies, 1 / std, 1.0))
        self.limit.fill_(CLIP)


class RewardScaler(nn.Module):
    """Divides rewards by the std of their discounted running sum."""

    def __init__(self) -> None:
        super().__init__()
        self.sums = Normalizer(1)

    def forward(self, reward: Tensor) -> Tensor:
        return reward * self.sums.scale

    def update(
        self,
        reward: Tensor,
        ended: Tensor,
        running: Tensor,
        gamma: float,
        counted: Tensor | None = None,
    ) -> Tensor:
        """Take in reward[T, N] and ended[T, N]. Returns the next call's running[N] sums.

        Given counted[T, N], only those steps enter the statistics.
        """
        sums = []
        for gained, kept in zip(reward, gamma * ~ended, strict=True):
            sums.append(running + gained)
            running = sums[-1] * kept
        seen = torch.stack(sums) if counted is None else torch.stack(sums)[counted]
        if counted is None or ranks.anywhere(seen.numel() > 0):
            self.take_sums(seen)
        return running

    def take_sums(self, sums: Tensor) -> None:
        self.sums.update(sums)


class BoundedRewardScaler(RewardScaler):
    """It divides by more than the std where that keeps every sum so far within ±`limit`."""

    greatest: Tensor
    scale: Tensor

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit = limit
        self.register_buffer("greatest", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, reward: Tensor) -> Tensor:
        return reward * self.scale

    def take_sums(self, sums: Tensor) -> None:
        super().take_sums(sums)
        self.make_room(sums)

    def make_room(self, returns: Tensor) -> None:
        """Keep these returns[...] within the limit too."""
        self.greatest.clamp_(min=returns.abs().max().to(self.greatest))
        divisor = self.sums.variance[0].sqrt().maximum(self.greatest / self.limit)
        self.scale.copy_(torch.where(divisor > 0, 1 / divisor, 1.0))
