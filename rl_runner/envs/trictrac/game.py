"""One game as a record: marking, and the turn from one decision to the next."""

from typing import Any

import numpy as np

from rl_runner.backends.kernels.jit import helper
from rl_runner.backends.kernels.random import below
from rl_runner.envs.trictrac.checkers import NO_CHECKERS, START, Checkers
from rl_runner.envs.trictrac.jans import count_jans, points_for
from rl_runner.envs.trictrac.plays import GO, Plays, Roll, find_legal_plays, list_actions, result_of

AGENT, OPPONENT = 0, 1  # These are the seats, which index each pair below.
WINNING_HOLES = 12
POINTS_IN_A_HOLE = 12
MOST_ACTIONS = 256  # There are at most 15 x 16 boards, and Go.

Game = Any  # This is one record of the type GAME.
GAME = np.dtype(
    [
        ("checkers", "i8", (2, 2)),
        ("holes", "i8", 2),  # These stop at WINNING_HOLES.
        ("points", "i8", 2),
        ("bredouille", "i1", 2),  # Numba has no arrays of booleans in a record.
        ("rolls", "i8", 2),  # These count from when the checkers were last set up.
        ("marked", "i8", 2),  # The reward reads this total of all points marked.
        ("seat", "i8"),  # This side has the decision.
        ("high", "i8"),
        ("low", "i8"),
        ("owed", "i8"),  # The other side will mark this many points from the roll.
        ("may_go", "?"),
        ("actions", "i2", MOST_ACTIONS),  # The first action_count of these are legal.
        ("action_count", "i8"),
        ("decisions", "i8"),  # This counts the agent's decisions only.
        ("opponent", "i8"),  # This is the index of this game's player in PLAYERS.
        ("opponent_has_played", "?"),
        ("generator", "i8"),
    ],
    align=True,
)


@helper
def checkers_of(game: Game, seat: int) -> Checkers:
    return game.checkers[seat, 0], game.checkers[seat, 1]


@helper
def place(game: Game, seat: int, checkers: Checkers) -> None:
    game.checkers[seat, 0], game.checkers[seat, 1] = checkers


@helper
def roll_of(game: Game) -> Roll:
    return Roll(checkers_of(game, game.seat), checkers_of(game, 1 - game.seat), game.high, game.low)


@helper
def is_over(game: Game) -> bool:
    return max(game.holes[AGENT], game.holes[OPPONENT]) >= WINNING_HOLES


@helper
def mark(game: Game, seat: int, points: int) -> int:
    """Mark points for a side, and return the holes that they gain."""
    other = 1 - seat
    game.marked[seat] += points
    holes, game.points[seat] = divmod(game.points[seat] + points, POINTS_IN_A_HOLE)
    if holes == 0:
        if points and game.points[other]:
            game.bredouille[other] = False
        return 0
    gained = 2 * holes if game.bredouille[seat] else 2 * holes - 1
    game.holes[seat] = min(game.holes[seat] + gained, WINNING_HOLES)
    game.points[other] = 0
    game.bredouille[seat] = game.bredouille[other] = True
    return gained


@helper
def new_setting(game: Game) -> None:
    for seat in (AGENT, OPPONENT):
        place(game, seat, START)
        game.rolls[seat] = 0


@helper
def go(game: Game) -> None:
    new_setting(game)
    for seat in (AGENT, OPPONENT):
        game.points[seat], game.bredouille[seat] = 0, True


@helper
def throw_dice(game: Game) -> None:
    one, other = 1 + below(game, 6), 1 + below(game, 6)
    game.high, game.low = max(one, other), min(one, other)


@helper
def begin_game(game: Game) -> None:
    """Set up a game and make its first throw, which is no doublet. `begin_turn` comes next."""
    go(game)
    for seat in (AGENT, OPPONENT):
        game.holes[seat] = game.marked[seat] = 0
    game.seat, game.decisions = below(game, 2), 0
    throw_dice(game)
    while game.high == game.low:
        throw_dice(game)


@helper
def begin_turn(game: Game, plays: Plays) -> None:
    """Once the dice are thrown, mark the roller's points and list its legal actions."""
    roll = roll_of(game)
    game.rolls[game.seat] += 1
    find_legal_plays(plays, roll)
    mine, game.owed = points_for(roll, count_jans(roll, game.rolls[game.seat], plays))
    game.may_go = mark(game, game.seat, mine) > 0 and not is_over(game)
    game.action_count = list_actions(plays, roll, game.actions)
    if game.may_go:
        game.actions[game.action_count] = GO
        game.action_count += 1


@helper
def end_turn(game: Game, action: int) -> None:
    """I go, or I play and he marks. After going or bearing off my last checker, I roll again."""
    if action == GO:
        go(game)
        return
    result = result_of(roll_of(game), action)
    place(game, game.seat, result)
    mark(game, 1 - game.seat, game.owed)
    if result == NO_CHECKERS and not is_over(game):
        new_setting(game)
    else:
        game.seat = 1 - game.seat
