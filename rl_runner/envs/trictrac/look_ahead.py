"""One roll of look-ahead: each of a few plays is judged by what follows every throw of the dice."""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from rl_runner.backends.kernels.jit import compiled, helper
from rl_runner.envs.trictrac import positions as at
from rl_runner.envs.trictrac import table
from rl_runner.envs.trictrac.batch import standing
from rl_runner.envs.trictrac.checkers import NO_CHECKERS, OFF, TALON, added
from rl_runner.envs.trictrac.game import (
    AGENT,
    GAME,
    OPPONENT,
    WINNING_HOLES,
    Game,
    begin_turn,
    end_turn,
    is_over,
    place,
)
from rl_runner.envs.trictrac.plays import PLAYS
from rl_runner.envs.trictrac.settings import TrictracSettings
from rl_runner.interfaces import Observation

THROWS = np.array([(high, low) for high in range(1, 7) for low in range(1, high + 1)])
CHANCES = np.where(THROWS[:, 0] == THROWS[:, 1], 1, 2) / 36


def expected_returns(
    features: Tensor,
    actions: Tensor,
    value_of: Callable[[Observation], Tensor],
    settings: TrictracSettings,
) -> Tensor:
    """Return the worth[M] of legal actions[M], each in its own state, as a mean over the next roll.

    That is the reward up to the next decision, plus the value of that decision if it is mine, and
    less its value if it is his. `value_of` gives those values[K], for the side that decides.
    """
    positions = np.repeat(at.compact(features).numpy(force=True), len(THROWS), axis=0)
    games = np.zeros(len(positions), GAME)
    _set_up(games, positions)
    returns = -standing(games, settings)
    _play_and_throw(games, np.repeat(actions.numpy(force=True), len(THROWS)), THROWS)
    returns += standing(games, settings)
    in_play = games["holes"].max(axis=1) < WINNING_HOLES
    for seat, sign in ((AGENT, 1), (OPPONENT, -1)):
        if len(chosen := np.flatnonzero(in_play & (games["seat"] == seat))):
            seen, mask = (
                torch.from_numpy(part).to(features.device)
                for part in table.view(games, chosen, seat)
            )
            returns[chosen] += sign * value_of(Observation(at.expand(seen), mask)).numpy(force=True)
    return torch.from_numpy(returns.reshape(-1, len(THROWS)) @ CHANCES).to(features)


@helper
def read_position(game: Game, position: Array) -> None:
    """Undo `table.write_position`, with the side to act in the agent's seat."""
    mine = his = NO_CHECKERS
    for field in range(TALON, OFF):
        number = int(position[at.BOARD + field - 1])
        mine, his = added(mine, field, max(number, 0)), added(his, OFF - field, max(-number, 0))
    place(game, AGENT, mine)
    place(game, OPPONENT, his)
    for face in range(6):
        game.high += (face + 1) * position[at.HIGH + face]
        game.low += (face + 1) * position[at.LOW + face]
    for marks, seat in ((at.MY_MARKS, AGENT), (at.HIS_MARKS, OPPONENT)):
        game.points[seat] = position[marks + at.POINTS]
        game.holes[seat] = position[marks + at.HOLES]
        game.bredouille[seat] = position[marks + at.BREDOUILLE]
        game.rolls[seat] = position[marks + at.ROLLS]
    game.seat, game.owed = AGENT, position[at.OWED]


@compiled
def _set_up(games: Array, positions: Array) -> None:
    for i in range(len(games)):
        read_position(games[i], positions[i])


@compiled
def _play_and_throw(games: Array, actions: Array, throws: Array) -> None:
    """Game i takes its action, and then gets throw i, counted round and round."""
    plays = np.empty(1, PLAYS)
    for i in range(len(games)):
        game = games[i]
        if not is_over(game):
            end_turn(game, actions[i])
        if not is_over(game):
            game.high, game.low = throws[i % len(throws), 0], throws[i % len(throws), 1]
            begin_turn(game, plays[0])
