"""Questions about one roll, in plain lists.

A board is 24 integers for the roller's fields 1 to 24: that side's checkers are positive, and the
other's negative. Missing checkers have been borne off.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from rl_runner.backends.kernels.jit import compiled
from rl_runner.envs.trictrac.checkers import ALL_CHECKERS, FIELDS, Checkers
from rl_runner.envs.trictrac.jans import JANS, count_jans, points_for
from rl_runner.envs.trictrac.plays import (
    PLAYS,
    Roll,
    find_legal_plays,
    may_rest,
    note_forbidden_quarters,
)
from rl_runner.errors import UserError

HALF = FIELDS // 2


class Verdict(NamedTuple):
    boards: list[list[int]]
    jans: dict[str, int]
    points: tuple[int, int]


def legal_boards(board: Sequence[int], dice: Sequence[int]) -> list[list[int]]:
    """Return the distinct boards after a legal play, sorted, or just `board` if no die plays."""
    return judge(board, dice, roll_number=1).boards


def score_roll(board: Sequence[int], dice: Sequence[int], roll_number: int) -> tuple[int, int]:
    """Return (my points, his points). `roll_number` counts my rolls in this setting, from 1."""
    return judge(board, dice, roll_number).points


def judge(board: Sequence[int], dice: Sequence[int], roll_number: int) -> Verdict:
    fields, faces = _whole_numbers("board", board, FIELDS), _whole_numbers("dice", dice, 2)
    if not all(1 <= face <= 6 for face in faces):
        raise UserError(f"Each of the dice must show 1 to 6, not {faces}.")
    if not isinstance(roll_number, Integral) or roll_number < 1:
        raise UserError(f"roll_number must be a whole number from 1, not {roll_number!r}.")
    mine = _side("my", [max(number, 0) for number in fields])
    his = _side("his", [max(-number, 0) for number in reversed(fields)])

    plays = np.zeros(1, PLAYS)
    for whose, side, other in (("my", mine, his), ("his", his, mine)):
        if not _may_rest(plays, side, other):
            raise UserError(
                f"The board is impossible: one of {whose} checkers is alone on its corner, on the "
                "other's corner, or in a quarter that the other side can still fill."
            )
    jans, points = _judge(plays, Roll(mine, his, max(faces), min(faces)), min(int(roll_number), 4))
    results = {(low, high) for low, high, *_ in plays["rows"][0, : plays["count"][0]].tolist()}
    boards = [
        [number + min(before, 0) for number, before in zip(_counts(result), fields, strict=True)]
        for result in results
    ]
    return Verdict(sorted(boards), {k: n for k, n in zip(JANS, jans, strict=True) if n}, points)


@compiled
def _may_rest(plays: np.ndarray, side: Checkers, other: Checkers) -> bool:
    note_forbidden_quarters(plays[0], other)
    return may_rest(plays[0], side)


@compiled
def _judge(plays: np.ndarray, roll: Roll, roll_number: int) -> tuple[Any, tuple[int, int]]:
    find_legal_plays(plays[0], roll)
    jans = count_jans(roll, roll_number, plays[0])
    return jans, points_for(roll, jans)


def _whole_numbers(name: str, values: Any, length: int) -> list[int]:
    listed = list(values) if isinstance(values, Sequence | np.ndarray) else []
    if len(listed) != length or not all(isinstance(value, Integral) for value in listed):
        raise UserError(f"The {name} must be a list of {length} whole numbers, not {values!r}.")
    return [int(value) for value in listed]


def _side(whose: str, counts: list[int]) -> Checkers:
    """Pack the numbers of checkers on a side's own fields 1 to 24."""
    total = sum(counts)
    problem = f"The board is impossible: it has {total} of {whose} checkers"
    if not 1 <= total <= ALL_CHECKERS:
        raise UserError(f"{problem}, and a side in play has 1 to {ALL_CHECKERS}.")
    if total < ALL_CHECKERS and any(counts[:-6]):
        raise UserError(f"{problem}, but none can be borne off until all are in the return jan.")
    bits = sum(number << 4 * index for index, number in enumerate(counts))
    return bits & (1 << 4 * HALF) - 1, bits >> 4 * HALF


def _counts(side: Checkers) -> list[int]:
    return [half >> 4 * index & 0xF for half in side for index in range(HALF)]
