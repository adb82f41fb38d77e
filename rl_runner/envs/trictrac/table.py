"""Many games at once, compiled: the calls that Python makes."""

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends.kernels.jit import compiled, helper
from rl_runner.envs.trictrac import positions as at
from rl_runner.envs.trictrac.checkers import OFF, TALON, count, his_count
from rl_runner.envs.trictrac.game import (
    AGENT,
    OPPONENT,
    Game,
    begin_game,
    begin_turn,
    checkers_of,
    end_turn,
    is_over,
    throw_dice,
)
from rl_runner.envs.trictrac.players import OUTSIDE, action_by, draw_player
from rl_runner.envs.trictrac.plays import ACTIONS, PLAYS, Plays

NEW_GAME = -1  # In place of an action, this begins a new game.


@helper
def play_on(game: Game, plays: Plays, action: int) -> None:
    """Take the action, and then the built-in opponent's, until someone else must decide."""
    while True:
        if action == NEW_GAME:
            begin_game(game)
        else:
            end_turn(game, action)
            if is_over(game):
                return
            throw_dice(game)
        begin_turn(game, plays)
        if is_over(game) or game.seat == AGENT or game.opponent == OUTSIDE:
            return
        action = action_by(game.opponent, game)


@compiled
def advance(games: Array, chosen: Array, actions: Array, opponent: int) -> Array:
    """Take actions[K] in games[chosen]. Returns those games where the opponent must decide."""
    plays, waiting = np.empty(1, PLAYS), np.empty(len(chosen), np.bool_)
    for i in range(len(chosen)):
        game = games[chosen[i]]
        if actions[i] == NEW_GAME:
            game.opponent = draw_player(game, opponent)
        play_on(game, plays[0], actions[i])
        waiting[i] = game.seat == OPPONENT and not is_over(game)
    return chosen[waiting]


@compiled
def choose(games: Array, player: int) -> Array:
    """Return what a built-in player would do in each game."""
    actions = np.empty(len(games), np.int64)
    for i in range(len(games)):
        actions[i] = action_by(player, games[i])
    return actions


@compiled
def first_illegal(games: Array, chosen: Array, actions: Array) -> int:
    """Return the index of the first of actions[K] that games[chosen] forbid, or -1."""
    for i in range(len(chosen)):
        game = games[chosen[i]]
        for index in range(game.action_count):
            if game.actions[index] == actions[i]:
                break
        else:
            return i
    return -1


@helper
def write_position(game: Game, me: int, position: Array) -> None:
    mine, his = checkers_of(game, me), checkers_of(game, 1 - me)
    for field in range(TALON, OFF):
        position[at.BOARD + field - 1] = count(mine, field) - his_count(his, field)
    position[at.HIGH + game.high - 1] = position[at.LOW + game.low - 1] = 1
    for marks, seat in ((at.MY_MARKS, me), (at.HIS_MARKS, 1 - me)):
        position[marks + at.POINTS] = game.points[seat]
        position[marks + at.HOLES] = game.holes[seat]
        position[marks + at.BREDOUILLE] = game.bredouille[seat]
        position[marks + at.ROLLS] = min(game.rolls[seat], at.MOST_ROLLS)
    if not is_over(game):
        position[at.OWED], position[at.MAY_GO] = min(game.owed, at.MOST_OWED), game.may_go


@compiled
def view(games: Array, chosen: Array, seat: int) -> tuple[Array, Array]:
    """Return the positions and masks of games[chosen]. A finished game allows only action 0."""
    positions = np.zeros((len(chosen), at.POSITION_SIZE), np.int8)
    masks = np.zeros((len(chosen), ACTIONS), np.bool_)
    for i in range(len(chosen)):
        game = games[chosen[i]]
        write_position(game, seat, positions[i])
        if is_over(game):
            masks[i, 0] = True
        else:
            for index in range(game.action_count):
                masks[i, game.actions[index]] = True
    return positions, masks
