"""Positions, and the observations and afterstates made from them, on any device.

A position is 46 small integers, from the side of the player to act. Every entry of an observation
is one of them, shifted, scaled and clamped to [0, 1], so each way is one matrix product.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from rl_runner.envs.trictrac.checkers import ALL_CHECKERS, CORNER, FIELDS, HIS_CORNER, OFF
from rl_runner.envs.trictrac.plays import GO
from rl_runner.interfaces import Positions

# These give where each part of a position starts.
BOARD = 0  # This is my fields 1 to 24, where my checkers are positive and his negative.
HIGH, LOW = 24, 30  # The dice are one-hot.
MY_MARKS, HIS_MARKS = 36, 40
POINTS, HOLES, BREDOUILLE, ROLLS = range(4)  # These are places within a side's marks.
OWED, MAY_GO = 44, 45
POSITION_SIZE = 46
MOST_ROLLS, MOST_OWED = 3, 24  # An observation shows any more as these.

# Each entry of an observation is made from (an entry of the position, sign, shift, divisor).
ENTRIES = [
    *(
        (BOARD + field, sign, shift, divisor)
        for sign in (1, -1)
        for field in range(FIELDS)
        for shift, divisor in ((0, 1), (1, 1), (2, 1), (3, 12))
    ),
    *((face, 1, 0, 1) for face in range(HIGH, MY_MARKS)),
    *(
        (marks + part, 1, 0, divisor)
        for marks in (MY_MARKS, HIS_MARKS)
        for part, divisor in enumerate((12, 12, 1, MOST_ROLLS))
    ),
    (OWED, 1, 0, MOST_OWED),
    (MAY_GO, 1, 0, 1),
]
OBSERVATION_SIZE = len(ENTRIES)
WITHOUT_DICE = [i for i, (source, *_) in enumerate(ENTRIES) if not HIGH <= source < MY_MARKS]


class _Tables(NamedTuple):
    observing: tuple[Tensor, Tensor]  # These are the bias and the weights.
    observing_without_dice: tuple[Tensor, Tensor]
    recovering: Tensor
    steps: Tensor  # Row (die - 1) * 25 + origin is what that step adds to a position.
    puissance: Tensor  # Adding this turns two checkers on his corner into two on mine.
    after_going: Tensor
    kept_by_going: Tensor


@cache
def _tables(device: torch.device) -> _Tables:
    weights = torch.zeros(POSITION_SIZE, OBSERVATION_SIZE)
    bias, recovering = torch.zeros(OBSERVATION_SIZE), torch.zeros(OBSERVATION_SIZE, POSITION_SIZE)
    for entry, (source, sign, shift, divisor) in enumerate(ENTRIES):
        weights[source, entry], bias[entry] = sign / divisor, -shift / divisor
        recovering[entry, source] = sign * divisor

    unit = torch.eye(POSITION_SIZE)
    on_field = torch.zeros(OFF + 6, POSITION_SIZE)  # Row 0 and those from OFF on stay zero.
    on_field[1:OFF] = unit[BOARD : BOARD + FIELDS]
    steps = torch.stack([on_field[die : OFF + die] - on_field[:OFF] for die in range(1, 7)])
    steps[:, 0] = 0
    flags = unit[[MY_MARKS + BREDOUILLE, HIS_MARKS + BREDOUILLE, MAY_GO]].sum(0)
    return _Tables(
        (bias.to(device), weights.to(device)),
        (bias[WITHOUT_DICE].to(device), weights[:, WITHOUT_DICE].to(device)),
        recovering.to(device),
        steps.flatten(0, 1).to(device),
        2 * (on_field[CORNER] - on_field[HIS_CORNER]).to(device),
        (ALL_CHECKERS * (on_field[1] - on_field[FIELDS]) + flags).to(device),
        unit[[MY_MARKS + HOLES, HIS_MARKS + HOLES]].sum(0).to(device),
    )


def expand(positions: Tensor) -> Tensor:
    bias, weights = _tables(positions.device).observing
    return torch.addmm(bias, positions.float(), weights).clamp_(0, 1)


def compact(features: Tensor) -> Tensor:
    return (features @ _tables(features.device).recovering).round_().to(torch.int8)


def afterstates(features: Tensor, rows: Tensor, actions: Tensor) -> Tensor:
    """Return the observation after each action, without dice. Its last entry marks a Go."""
    tables, position = _tables(features.device), compact(features).float()
    position[:, MAY_GO] = 0
    is_go = actions == GO
    # After a Go the board is set up afresh, and no checker moves: its origins are both 0.
    starts = torch.cat([position, tables.after_going + tables.kept_by_going * position])
    played = starts.index_select(0, torch.where(is_go, rows + position.shape[0], rows))
    for die, origin in (
        (HIGH, actions.div(OFF, rounding_mode="floor") % OFF),
        (LOW, actions % OFF),
    ):
        face = position[:, die : die + 6].argmax(1).index_select(0, rows)
        played += tables.steps.index_select(0, OFF * face + origin)
    played += (played[:, BOARD + HIS_CORNER - 1, None] == 2) * tables.puissance
    bias, weights = tables.observing_without_dice
    return torch.addmm(bias, played, weights).clamp_(0, 1)


POSITIONS = Positions(len(WITHOUT_DICE), compact, expand, afterstates)
