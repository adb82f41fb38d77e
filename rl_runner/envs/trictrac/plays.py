"""The legal plays of a roll, and the actions that name them. "I" have rolled; the other is "he"."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends.kernels.jit import helper
from rl_runner.envs.trictrac.checkers import (
    BIG_JAN,
    CORNER,
    HIS_BIG_JAN,
    HIS_CORNER,
    NO_CHECKERS,
    OFF,
    RETURN_JAN,
    SMALL_JAN,
    Checkers,
    added,
    all_home,
    can_still_fill,
    count,
    full_quarter,
    has_pair,
    his_count,
    moved,
    next_occupied,
    occupies,
    rearmost,
)

GO = 625  # The actions below it are 25 x (the higher die's field) + (the lower die's field).
ACTIONS = GO + 1
MOST_PLAYS = 512  # 15 checkers give at most 2 x 15 x 15 sequences of two steps.


class Roll(NamedTuple):
    mine: Checkers
    his: Checkers
    high: int
    low: int


class Play(NamedTuple):
    """Up to two steps, each from a field, or from 0 if it is not played."""

    result: Checkers
    first: int
    first_die: int
    second: int


Plays = Any  # This record of PLAYS holds the best plays so far, and in the end the legal ones.
PLAYS = np.dtype(
    [
        ("rank", "i8"),
        ("dice_used", "i8"),
        ("count", "i8"),
        ("rows", "i8", (MOST_PLAYS, 5)),
        ("big_jan_forbidden", "?"),
        ("return_jan_forbidden", "?"),
    ],
    align=True,
)


@helper
def play_at(plays: Plays, index: int) -> Play:
    rows = plays.rows
    return Play((rows[index, 0], rows[index, 1]), rows[index, 2], rows[index, 3], rows[index, 4])


@helper
def may_step(mine: Checkers, his: Checkers, origin: int, die: int) -> bool:
    target = origin + die
    if target < OFF:
        return his_count(his, target) == 0
    return all_home(mine) and (target == OFF or origin == rearmost(mine))


@helper
def note_forbidden_quarters(plays: Plays, his: Checkers) -> None:
    plays.big_jan_forbidden = can_still_fill(his, BIG_JAN)
    plays.return_jan_forbidden = can_still_fill(his, SMALL_JAN)


@helper
def may_rest(plays: Plays, mine: Checkers) -> bool:
    """Only the end of a play is tested, so a chained move may pause where it could not rest."""
    if count(mine, CORNER) == 1 or count(mine, HIS_CORNER):
        return False
    if plays.big_jan_forbidden and occupies(mine, HIS_BIG_JAN):
        return False
    return not (plays.return_jan_forbidden and occupies(mine, RETURN_JAN))


@helper
def may_take_corner_by_puissance(roll: Roll) -> bool:
    mine, his, high, low = roll
    both_empty = count(mine, CORNER) == 0 and count(his, CORNER) == 0
    by_effect = has_pair(mine, CORNER - high, CORNER - low)
    return both_empty and has_pair(mine, HIS_CORNER - high, HIS_CORNER - low) and not by_effect


@helper
def dice_used(play: Play) -> int:
    return 2 if play.second or play.result == NO_CHECKERS else int(play.first > 0)


@helper
def overflows(roll: Roll, play: Play) -> int:
    second_die = roll.high + roll.low - play.first_die
    return int(play.first + play.first_die > OFF) + int(play.second + second_die > OFF)


@helper
def rank(roll: Roll, play: Play) -> int:
    """Only the highest-ranked plays are legal. Each digit is one rule, the strongest first."""
    most_dice = dice_used(play)
    higher_die = most_dice == 1 and play.first_die == roll.high
    fills_or_conserves = full_quarter(play.result) > 0
    least_overflow = 2 - overflows(roll, play)
    finishes = play.result == NO_CHECKERS
    return (
        10_000 * most_dice
        + 1000 * higher_die
        + 100 * fills_or_conserves
        + 10 * least_overflow
        + finishes
    )


@helper
def consider(plays: Plays, roll: Roll, play: Play) -> None:
    if dice_used(play) < plays.dice_used or not may_rest(plays, play.result):
        return
    ranking = rank(roll, play)
    if ranking > plays.rank:
        plays.rank, plays.dice_used, plays.count = ranking, dice_used(play), 0
    if ranking == plays.rank:
        for column, value in enumerate((*play.result, play.first, play.first_die, play.second)):
            plays.rows[plays.count, column] = value
        plays.count += 1


@helper
def consider_second_steps(plays: Plays, roll: Roll, begun: Play, die: int) -> None:
    midway, first, first_die, _ = begun
    origin = rearmost(midway)
    while origin < OFF:
        if may_step(midway, roll.his, origin, die):
            result = moved(midway, origin, origin + die)
            consider(plays, roll, Play(result, first, first_die, origin))
        origin = next_occupied(midway, origin)


@helper
def consider_sequences(plays: Plays, roll: Roll, first_die: int, second_die: int) -> None:
    origin = rearmost(roll.mine)
    while origin < OFF:
        if may_step(roll.mine, roll.his, origin, first_die):
            begun = Play(moved(roll.mine, origin, origin + first_die), origin, first_die, 0)
            consider(plays, roll, begun)
            consider_second_steps(plays, roll, begun, second_die)
        origin = next_occupied(roll.mine, origin)


@helper
def find_legal_plays(plays: Plays, roll: Roll) -> None:
    mine, his, high, low = roll
    plays.rank, plays.dice_used, plays.count = -1, 0, 0
    note_forbidden_quarters(plays, his)
    consider(plays, roll, Play(mine, 0, high, 0))
    consider_sequences(plays, roll, high, low)
    if high != low:
        consider_sequences(plays, roll, low, high)
    if may_take_corner_by_puissance(roll):
        first, second = HIS_CORNER - high, HIS_CORNER - low
        result = moved(moved(mine, first, CORNER), second, CORNER)
        consider(plays, roll, Play(result, first, high, second))


@helper
def action_of(roll: Roll, play: Play) -> int:
    if play.first_die == roll.high:
        return 25 * play.first + play.second
    return 25 * play.second + play.first


@helper
def result_of(roll: Roll, action: int) -> Checkers:
    high_origin, low_origin = divmod(action, 25)
    by_puissance = high_origin + roll.high == low_origin + roll.low == HIS_CORNER
    result = roll.mine
    for origin, die in ((high_origin, roll.high), (low_origin, roll.low)):
        if origin:
            result = added(added(result, CORNER if by_puissance else origin + die, 1), origin, -1)
    return result


@helper
def list_actions(plays: Plays, roll: Roll, actions: Array) -> int:
    """Write the smallest action that reaches each distinct board, and return how many there are."""
    listed = 0
    for index in range(plays.count):
        play = play_at(plays, index)
        smallest = action_of(roll, play)
        for other in range(plays.count):
            if play_at(plays, other).result == play.result:
                if other < index:
                    break  # An earlier play has listed this board.
                smallest = min(smallest, action_of(roll, play_at(plays, other)))
        else:
            actions[listed] = smallest
            listed += 1
    return listed
