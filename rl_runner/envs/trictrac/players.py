"""The built-in players."""

from rl_runner.backends.kernels.jit import helper
from rl_runner.backends.kernels.random import below
from rl_runner.envs.trictrac.checkers import CORNER, OFF, TALON, Checkers, count
from rl_runner.envs.trictrac.game import Game, roll_of
from rl_runner.envs.trictrac.plays import GO, result_of

PLAYERS = ("random", "heuristic", "random_go", "mix")
RANDOM, HEURISTIC, RANDOM_GO, MIX = range(len(PLAYERS))
OUTSIDE = -1  # This marks an opponent that plays in Python, outside compiled code.


@helper
def covered_fields(side: Checkers) -> int:
    covered = 0
    for field in range(TALON + 1, OFF):
        covered += count(side, field) >= 2
    return covered


@helper
def merit(side: Checkers) -> int:
    singles = 0
    for field in range(TALON, OFF):
        singles += count(side, field) == 1
    return covered_fields(side) + 2 * (count(side, CORNER) >= 2) - singles


@helper
def heuristic_action(game: Game) -> int:
    roll = roll_of(game)
    if game.may_go and covered_fields(roll.mine) <= covered_fields(roll.his):
        return GO
    chosen = best = ties = 0
    for index in range(game.action_count - game.may_go):  # Go is listed last.
        value = merit(result_of(roll, game.actions[index]))
        if ties == 0 or value > best:
            best, ties = value, 0
        if value == best:
            ties += 1
            if below(game, ties) == 0:
                chosen = game.actions[index]
    return chosen


@helper
def action_by(player: int, game: Game) -> int:
    if player == HEURISTIC:
        return heuristic_action(game)
    if player == RANDOM_GO and game.may_go:
        return GO
    return game.actions[below(game, game.action_count)]


@helper
def draw_player(game: Game, player: int) -> int:
    """Choose who plays one game. `mix` is `random` or `heuristic`, evenly."""
    return (RANDOM, HEURISTIC)[below(game, 2)] if player == MIX else player
