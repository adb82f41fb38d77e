"""Policies that do not learn. Each returns actions[N, 6], the semantic agent's three first."""

import torch
from torch import Tensor

from rl_runner.envs.spectrum.radio import GROUP_QOE, Channel, decibels, preference, reference_snr
from rl_runner.envs.spectrum.settings import SpectrumSettings

EQUAL_SPLIT = torch.full((6,), 0.5)
BEST_CONSTANT = torch.tensor([7 / 16, 0.5, 0.2, 9 / 16, 0.5, 0.8])  # It suits the default keys.
GRID = torch.linspace(0, 1, 11)  # The optimum tries these shares of power, and these codings.


def rule(features: Tensor) -> Tensor:
    """Ask in line with one's load, and code for one's channel, from one's own view alone."""
    views = features.unflatten(-1, (2, -1))
    channel, own, other = views[..., :-4].mean(-1), views[..., -4] + 1, views[..., -3] + 1
    request = 0.5 + 0.8 * (own / (own + other) - 0.5)
    coding = torch.tensor([0.5, 0.7]) + torch.tensor([-0.2, 0.25]) * channel
    return torch.stack([request, request, coding.clamp(0, 1)], dim=-1).flatten(1)


def optimum(radio: SpectrumSettings, channel: Channel) -> Tensor:
    """Return the best actions on a grid, knowing the whole state.

    A group's QoE depends only on its own grant and coding, so each is tabulated alone.
    """
    total, order = radio.subcarriers, preference(channel)
    semantic, semantic_coding = _table(radio, channel, 0, order)
    bit, bit_coding = _table(radio, channel, 1, order.flip(-1))
    # Beside n semantic subcarriers, the bit group takes its best number up to the rest.
    bit, bit_counts = bit.cummax(1)
    best = (semantic + bit.flip(1, 2)).flatten(1).argmax(1)
    cells, count, power = torch.arange(len(best)), best // len(GRID), best % len(GRID)
    bit_power = len(GRID) - 1 - power
    bit_count = bit_counts[cells, total - count, bit_power]
    semantic_action = [count / total, GRID[power], semantic_coding[cells, count, power]]
    bit_action = [bit_count / total, GRID[bit_power], bit_coding[cells, bit_count, bit_power]]
    return torch.stack(semantic_action + bit_action, dim=1)


def _table(
    radio: SpectrumSettings, channel: Channel, group: int, order: Tensor
) -> tuple[Tensor, Tensor]:
    """Return one group's best QoE and the coding for it, each [N, subcarriers held, power]."""
    gain = channel.gain[:, group].take_along_dim(order.unsqueeze(1), dim=-1)
    snr = reference_snr(radio, channel.loss[:, group, None, None]) + decibels(gain)
    load = channel.load[:, group].view(-1, 1, 1, 1)
    table = torch.zeros(len(gain), radio.subcarriers + 1, len(GRID), len(GRID))
    for count in range(1, radio.subcarriers + 1):
        boost = decibels(GRID[1:] * radio.subcarriers / count).view(-1, 1, 1, 1)
        boosted = snr[:, None, None, :, :count] + boost  # [N, power, coding, U, count]
        qoe = GROUP_QOE[group](radio, boosted, torch.ones(1, count), GRID.view(-1, 1), load)
        table[:, count, 1:] = qoe.mean(-1)
    best, coding = table.max(-1)
    return best, GRID[coding]
