"""Running statistics that bring observations and rewards to a scale near 1.

They change only in `update`, never in a forward pass, so a policy is frozen unless it is training.
"""

import torch
from torch import Tensor, nn

from rl_runner.backends import ranks

CLIP = 10.0  # A standardised value stays within this many stds.
# The statistics take in no value that is further than this from both the running mean, in stds,
# and its own batch's quartiles, in interquartile ranges.
OUTLIER_STDS, OUTLIER_RANGES = 20.0, 7.0
QUARTILE_ROWS = 64  # The quartiles come from about this many rows, and need half as many.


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
        return ((x - self.shift) * self.scale).clamp(-self.limit, self.limit)

    @torch.no_grad()
    def update(self, x: Tensor) -> None:
        """Take in x[..., size]. Outliers are clipped first, so that one cannot ruin the scale.

        An input that truly shifts moves its batch's quartiles, and so is followed at once.
        """
        rows = x.reshape(-1, len(self.mean))
        if not len(rows):
            return self.merge(rows)
        sample = rows[:: len(rows) // QUARTILE_ROWS | 1].double().sort(0).values
        lower, upper = sample[len(sample) // 4], sample[-1 - len(sample) // 4]
        margin, reach = OUTLIER_RANGES * (upper - lower), OUTLIER_STDS * self.variance.sqrt()
        low, high = self.mean - reach, self.mean + reach
        if len(sample) >= QUARTILE_ROWS // 2:
            low, high = low.minimum(lower - margin), high.maximum(upper + margin)
        is_known = reach > 0
        low, high = low.where(is_known, lower - margin), high.where(is_known, upper + margin)
        # An input that has never varied has no outliers.
        has_spread = is_known | ((margin > 0) & (len(sample) >= QUARTILE_ROWS // 2))
        self.merge(rows, low.where(has_spread, -torch.inf), high.where(has_spread, torch.inf))

    @torch.no_grad()
    def merge(self, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> None:
        """Merge in the moments of every rank's x[..., size], by Chan's parallel formula."""
        # Summing along the last axis of a copy is several times as fast as along the first.
        columns = x.reshape(-1, len(self.mean)).T
        columns = columns.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        if low is not None and high is not None:
            columns.clamp_(low[:, None], high[:, None])
        mean = columns.mean(1)
        variance = columns.sub_(mean[:, None]).square_().mean(1)
        own = torch.stack([torch.full_like(mean, columns.shape[1]), mean, variance]).nan_to_num()
        for counts, mean, variance in ranks.stacked(own):
            self.count += counts[0]
            share, gap = counts[0] / self.count.clamp_min(1), mean - self.mean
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
        kept, sums = (gamma * ~ended).unbind(), [running + reward[0]]
        for gained, share in zip(reward.unbind()[1:], kept, strict=False):
            sums.append(gained.addcmul(sums[-1], share))
        seen = torch.stack(sums) if counted is None else torch.stack(sums)[counted]
        if counted is None or ranks.anywhere(seen.numel() > 0):
            self.take_sums(seen)
        return sums[-1] * kept[-1]

    def take_sums(self, sums: Tensor) -> None:
        self.sums.merge(sums)  # A sparse reward would look like an outlier.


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
