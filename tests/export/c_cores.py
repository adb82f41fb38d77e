"""Cores as a user might write them, which the C export has never seen."""

import torch
from torch import nn
from torch.nn import functional

from rl_runner.interfaces import Core
from rl_runner.networks.ltc import Ltc, LtcConfig


class Attending(Core):
    """It attends to its last four inputs, which its state holds."""

    def __init__(self, input_size):
        super().__init__()
        self.state_size, self.output_size = 4 * 6, 6
        self.embed, self.query = nn.Linear(input_size, 6), nn.Linear(input_size, 6)

    def forward(self, x, state, first, elapsed):
        outputs = []
        for now, restart, dt in zip(x, first, elapsed, strict=True):
            past = state.masked_fill(restart[:, None], 0).view(-1, 4, 6).roll(1, 1)
            past = past * torch.exp(-0.1 * dt)[:, None, None]
            past[:, 0] = functional.gelu(self.embed(now))
            shares = (past @ self.query(now)[:, :, None]).softmax(1)
            outputs.append((shares * past).sum(1))
            state = past.flatten(1)
        return torch.stack(outputs), state


class EditedLtc(Ltc):
    def integrate(self, inputs, state, first, elapsed, circuit):
        return super().integrate(inputs.sin(), 0.5 * state, first, elapsed, circuit)


def edited_ltc(input_size):
    core = LtcConfig().build(input_size)
    core.__class__ = EditedLtc
    return core


class Sorting(Core):
    def __init__(self, input_size):
        super().__init__()
        self.state_size, self.output_size = 0, input_size

    def forward(self, x, state, first, elapsed):
        return x.sort().values, state
