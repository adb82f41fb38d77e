"""From a cell's channel and the two agents' requests to each user's quality of experience (QoE).

In shapes, N counts cells, U the users of a group and C subcarriers. An axis of 2 holds the semantic
group, then the bit group.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_runner.envs.spectrum.settings import FIT_COLUMNS, SpectrumSettings

AGENTS = ("semantic", "bit")


class Channel(NamedTuple):
    loss: Tensor  # [N, 2] is the path loss in dB, which lasts for a whole episode.
    gain: Tensor  # [N, 2, U, C] is the fading's power gain.
    load: Tensor  # [N, 2] is each group's traffic, where 1 is usual.


class Grant(NamedTuple):
    held: Tensor  # [N, 2, C] is true for the subcarriers that a group holds.
    power: Tensor  # [N, 2] is each group's share of the total power.


def decibels(ratio: Tensor) -> Tensor:
    return 10 * ratio.log10()


def reference_snr(radio: SpectrumSettings, loss: Tensor) -> Tensor:
    """Return the SNR in dB, with the power spread over every subcarrier and no fading."""
    noise = radio.noise_density + 10 * math.log10(1000 * radio.bandwidth)
    return radio.power - 10 * math.log10(radio.subcarriers) - noise - loss


def preference(channel: Channel) -> Tensor:
    """Order the subcarriers[N, C], with those that most favour the semantic group first."""
    semantic, bit = channel.gain.mean(2).unbind(1)
    return (semantic / bit).argsort(dim=-1, descending=True, stable=True)


def grant(channel: Channel, requests: Tensor) -> Grant:
    """Settle requests[N, 2, 2]: each agent's share of the subcarriers, then of the power."""
    shares = requests / requests.sum(1, keepdim=True).clamp_min(1)
    total, rank = channel.gain.shape[-1], preference(channel).argsort()
    semantic, bit = (total * shares[..., :1] + 0.5).floor().unbind(1)
    held = torch.stack([rank < semantic, rank >= torch.maximum(total - bit, semantic)], dim=1)
    return Grant(held, shares[..., 1])


def semantic_qoe(
    radio: SpectrumSettings, snr: Tensor, held: Tensor, coding: Tensor, load: Tensor
) -> Tensor:
    """Map snr[..., U, C] and held[..., 1, C] to [..., U]. coding and load are [..., 1]."""
    symbols = _between(radio.symbols_per_word, coding)
    low, high, slope, middle = (
        torch.from_numpy(np.interp(symbols, radio.fit_symbols, getattr(radio, name))).float()
        for name in FIT_COLUMNS
    )
    count = held.sum(-1)
    curves = (slope.unsqueeze(-1) * (snr - middle.unsqueeze(-1))).sigmoid_().mul_(held)
    similarity = low + (high - low) * curves.sum(-1) / count.clamp_min(1)
    rate = radio.units_per_word * radio.bandwidth / symbols * count / radio.users
    meaning = torch.sigmoid(radio.similarity_slope * (similarity - radio.similarity_target))
    return _satisfaction(radio, rate, radio.semantic_need * load) * meaning


def bit_qoe(
    radio: SpectrumSettings, snr: Tensor, held: Tensor, coding: Tensor, load: Tensor
) -> Tensor:
    """Return the bit users' QoE. The shapes are those of `semantic_qoe`."""
    efficiency = _between(radio.efficiency, coding)
    margin = snr - decibels(2**efficiency - 1).unsqueeze(-1)
    successes = margin.mul_(radio.success_slope).sigmoid_().mul_(held).sum(-1)
    rate = radio.bandwidth * efficiency * successes / radio.users
    return _satisfaction(radio, rate, radio.bit_need * load)


GROUP_QOE = (semantic_qoe, bit_qoe)


def user_qoe(radio: SpectrumSettings, channel: Channel, granted: Grant, coding: Tensor) -> Tensor:
    """Return [N, 2, U], for each group's coding[N, 2] from 0 to 1."""
    count = granted.held.sum(-1)
    served = (count > 0) & (granted.power > 0)
    boost = torch.where(served, granted.power * radio.subcarriers / count, 1.0)
    level = reference_snr(radio, channel.loss) + decibels(boost)
    snr = level[..., None, None] + decibels(channel.gain)
    held, coding, load = granted.held.unsqueeze(2), coding.unsqueeze(2), channel.load.unsqueeze(2)
    by_group = [
        qoe(radio, snr=snr[:, g], held=held[:, g], coding=coding[:, g], load=load[:, g])
        for g, qoe in enumerate(GROUP_QOE)
    ]
    return torch.stack(by_group, dim=1) * served.unsqueeze(-1)


def fairness(qoe: Tensor) -> Tensor:
    """Return Jain's index[N] over qoe[N, 2, U], which is 1 where nobody is served."""
    users = qoe.flatten(1).double()
    return (users.mean(1).square() / users.square().mean(1)).nan_to_num(1.0).float()


def _between(ends: list[float], share: Tensor) -> Tensor:
    return ends[0] * (ends[1] / ends[0]) ** share


def _satisfaction(radio: SpectrumSettings, rate: Tensor, need: Tensor) -> Tensor:
    return torch.sigmoid(radio.rate_slope * (rate / need - 1))
