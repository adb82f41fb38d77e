"""A Gaussian whose samples a tanh brings between -1 and 1. An action has A entries."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rl_runner.networks.heads import HALF_LOG_TWO_PI


class Gaussian(NamedTuple):
    """Over actions before their tanh. Both parts are [B, A]."""

    mean: Tensor
    std: Tensor

    def squashed_sample(self) -> tuple[Tensor, Tensor]:
        """An action[B, A] that gradients pass through, and its log-probability[B].

        The tanh is never inverted, so the second stays finite where the first saturates.
        """
        noise = torch.randn_like(self.mean)
        raw = self.mean.addcmul(self.std, noise)
        constant = -0.5 * noise.square() - (HALF_LOG_TWO_PI + 2 * math.log(2))
        log_prob = (constant - self.std.log()).add(raw + softplus(-2 * raw), alpha=2)
        return raw.tanh(), log_prob.sum(-1)

    def sampled_kl(self, new: "Gaussian", samples: int) -> Tensor:
        """Estimate KL(self ‖ new)[B] from draws of self. It can be negative.

        The mean log-ratio over the draws depends only on their first two moments.
        """
        noise = torch.randn(samples, *self.mean.shape, device=self.mean.device)
        drift, power = noise.mean(0), noise.square().mean(0)
        gap = self.mean.addcmul(self.std, drift) - new.mean
        spread = self.std.square() * (power - drift.square())
        ratio = gap.square().add(spread) / new.std.square()
        return (new.std.log() - (self.std.log() + 0.5 * power)).add(ratio, alpha=0.5).sum(-1)
