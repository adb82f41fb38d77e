"""The value head of REPPO's critic: a histogram, or one number."""

import torch
from torch import Tensor, nn

from rl_runner.interfaces import CoreConfig
from rl_runner.networks.layers import LINEAR_GAIN, Stack

DEVIATION = 0.75  # bin widths
PRIOR_FACTOR = 40.0
SPARE_BINS = 3  # at each end, where a histogram's mean is pulled inward
HEADROOM = 0.3  # share of the span that is added on a side that the returns have reached
NEW_BIN_PENALTY, MOST_PENALTY = 2.0, 10.0  # logits, for each bin past the old range


def hl_gauss(values: Tensor, centres: Tensor) -> Tensor:
    """Spread values[...] over evenly spaced centres[K], as a Gaussian would: [..., K]."""
    width = centres[1] - centres[0]
    edges = torch.cat([centres - width / 2, centres[-1:] + width / 2])
    inside = values.clamp(centres[0], centres[-1]).unsqueeze(-1)
    mass = torch.special.ndtr((edges - inside) / (DEVIATION * width)).diff()
    return mass / mass.sum(-1, keepdim=True)


class ScalarValue(nn.Module):
    """The ablation: squared error, with no range and no prior."""

    def __init__(self, core: CoreConfig, inputs: int) -> None:
        super().__init__()
        self.layers = Stack(core, inputs, 1, LINEAR_GAIN)

    def forward(self, y: Tensor) -> Tensor:
        return self.layers(y).squeeze(-1)

    def encode(self, returns: Tensor) -> Tensor:
        return returns

    def loss(self, y: Tensor, encoded: Tensor) -> Tensor:
        return nn.functional.mse_loss(self(y), encoded)

    def prepare(self, returns: Tensor, foreseen: Tensor) -> dict[str, Tensor]:
        return {}


class HistogramValue(nn.Module):
    """With no `ends`, the first returns set the range, and later ones widen it."""

    centres: Tensor
    placed: Tensor

    def __init__(
        self, core: CoreConfig, inputs: int, bins: int, ends: tuple[float, float] | None
    ) -> None:
        super().__init__()
        self.layers = Stack(core, inputs, bins, LINEAR_GAIN)
        self.adapts = ends is None
        low, high = ends or (-1, 1)
        self.register_buffer("centres", torch.linspace(low, high, bins))
        self.register_buffer("placed", torch.tensor(False))
        self.prior = nn.Parameter(self._zero())  # so that values start near 0, not mid-range

    def forward(self, y: Tensor) -> Tensor:
        """Map y[..., inputs] to the histogram's mean[...]."""
        return self._logits(y).softmax(-1) @ self.centres

    def encode(self, returns: Tensor) -> Tensor:
        return hl_gauss(returns, self.centres)

    def loss(self, y: Tensor, encoded: Tensor) -> Tensor:
        return -(encoded * self._logits(y).log_softmax(-1)).sum() / len(y)

    @torch.no_grad()
    def prepare(self, returns: Tensor, foreseen: Tensor) -> dict[str, Tensor]:
        """Make room for these returns and for one that is foreseen, and report on the range."""
        if self.adapts:
            self._cover(torch.cat([returns.flatten(), foreseen.view(1)]))
        low, high = self.centres[0], self.centres[-1]
        clamped = ((returns < low) | (returns > high)).float().mean()
        return {"vmin": low, "vmax": high, "clamped_share": clamped}

    def _logits(self, y: Tensor) -> Tensor:
        return self.layers(y).add(self.prior, alpha=PRIOR_FACTOR)

    def _zero(self) -> Tensor:
        return self.encode(self.centres.new_zeros(()))

    def _cover(self, returns: Tensor) -> None:
        """It branches on no tensor, so a GPU need not wait for it."""
        old, bins = self.centres, len(self.centres)
        low, high = returns.min().clamp_max(0), returns.max().clamp_min(0)
        room = HEADROOM * (high - low).clamp_min(1e-3)
        spare = min(SPARE_BINS, bins // 8)
        keeps_low = self.placed & (low >= old[spare])
        keeps_high = self.placed & (high <= old[-1 - spare])
        low = torch.where(keeps_low, old[0], (low - room).minimum(old[0] * self.placed))
        high = torch.where(keeps_high, old[-1], (high + room).maximum(old[-1] * self.placed))
        new = low.lerp(high, torch.linspace(0, 1, bins, device=old.device))

        # Each new bin takes the logit that the old ones gave to its place, so values barely move.
        place = (new - old[0]) / (old[1] - old[0])
        steps = torch.arange(bins, device=old.device)
        blend = (1 - (place.clamp(0, bins - 1).unsqueeze(1) - steps).abs()).clamp_min(0)
        beyond = (new - new.clamp(old[0], old[-1])).abs() / (new[1] - new[0])
        penalty = (NEW_BIN_PENALTY * beyond).clamp_max(MOST_PENALTY)
        widens = self.placed & ~(keeps_low & keeps_high)
        last = self.layers.last
        for weights, shift in ((last.weight, 0), (last.bias, penalty), (self.prior, 0)):
            weights.copy_(torch.where(widens, blend @ weights - shift, weights))
        self.centres.copy_(torch.where(keeps_low & keeps_high, old, new))
        self.prior.copy_(torch.where(self.placed, self.prior, self._zero()))
        self.placed.fill_(True)
