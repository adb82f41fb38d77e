"""Many games against an opponent, whose turns are played inside `reset` and `step`."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from rl_runner.adapters.seeding import env_seeds
from rl_runner.envs import records
from rl_runner.envs.movable import MovableKeys
from rl_runner.envs.trictrac import table
from rl_runner.envs.trictrac.game import AGENT, GAME, OPPONENT, WINNING_HOLES
from rl_runner.envs.trictrac.picture import draw
from rl_runner.envs.trictrac.players import HEURISTIC, OUTSIDE, PLAYERS, RANDOM
from rl_runner.envs.trictrac.plays import ACTIONS
from rl_runner.envs.trictrac.positions import OBSERVATION_SIZE, POSITIONS, expand
from rl_runner.envs.trictrac.settings import TrictracSettings
from rl_runner.errors import UserError
from rl_runner.interfaces import BoardSpec, Observation, State, Step, TwoPlayerEnv


class TrictracBatch(MovableKeys, TwoPlayerEnv):
    """Unless the settings name a built-in player, `opponent` must be set before the first reset."""

    movable = ("point_reward", "hole_reward", "win_reward")

    def __init__(self, settings: TrictracSettings, num_envs: int) -> None:
        self.spec = BoardSpec(
            Box(0.0, 1.0, (OBSERVATION_SIZE,), np.float32),
            Discrete(ACTIONS),
            masked=True,
            time_limit=settings.max_decisions,
            score="win_rate",
            positions=POSITIONS,
        )
        self.settings, self.num_envs = settings, num_envs
        self.player = PLAYERS.index(settings.opponent) if settings.opponent in PLAYERS else OUTSIDE
        self.games = np.zeros(num_envs, GAME)
        self.everyone = np.arange(num_envs)

    def reset(self, seed: int) -> Observation:
        self.games["generator"] = env_seeds(seed, self.num_envs)
        self.deal(self.everyone)
        return self.observe(self.everyone)

    def step(self, action: Tensor) -> Step:
        step = self.step_without_dealing(action)
        ended = np.flatnonzero(step.terminated | step.truncated)
        if not len(ended):
            return step
        self.deal(ended)
        next_obs, dealt = step.observation.map(torch.clone), self.observe(ended)
        for part, new in zip(next_obs, dealt, strict=True):
            if part is not None and new is not None:
                part[ended] = new
        return step._replace(observation=next_obs)

    def step_without_dealing(self, action: Tensor) -> Step:
        games, before = self.games, standing(self.games, self.settings)
        actions = self._legal("The", self.everyone, action)
        games["decisions"] += 1
        self._advance(self.everyone, actions)

        holes = games["holes"]
        over = holes.max(axis=1) >= WINNING_HOLES
        cut = ~over & (games["decisions"] >= self.settings.max_decisions)
        reward = (standing(games, self.settings) - before).astype(np.float32)
        metrics = {
            "win_rate": holes[:, AGENT] >= WINNING_HOLES,
            "hole_difference": holes[:, AGENT] - holes[:, OPPONENT],
        }
        observation = self.observe(self.everyone)
        return Step(
            observation,
            torch.from_numpy(reward),
            torch.from_numpy(over),
            torch.from_numpy(cut),
            observation,
            {name: torch.from_numpy(values).float() for name, values in metrics.items()},
        )

    def deal(self, chosen: np.ndarray) -> None:
        """Begin new games, and play each up to the agent's first decision."""
        self.games["opponent_has_played"][chosen] = False
        self._advance(chosen, np.full(len(chosen), table.NEW_GAME))

    def observe(self, chosen: np.ndarray, seat: int = AGENT) -> Observation:
        positions, masks = table.view(self.games, chosen, seat)
        return Observation(expand(torch.from_numpy(positions)), torch.from_numpy(masks))

    def baselines(self) -> Mapping[str, Callable[[Observation], Tensor]]:
        def as_rule(player: int) -> Callable[[Observation], Tensor]:
            return lambda _observation: torch.from_numpy(table.choose(self.games, player))

        return {PLAYERS[player]: as_rule(player) for player in (RANDOM, HEURISTIC)}

    def render(self) -> np.ndarray:
        return draw(table.view(self.games, self.everyone[:1], AGENT)[0][0].tolist())

    def state_dict(self) -> State:
        opponent = {"rival": self.opponent.state_dict()} if self.opponent else {}
        return records.to_state(self.games) | opponent

    def load_state_dict(self, state: State) -> None:
        records.load_state(self.games, state)
        if self.opponent:
            self.opponent.load_state_dict(state["rival"])

    def _advance(self, chosen: np.ndarray, actions: np.ndarray) -> None:
        while len(chosen := table.advance(self.games, chosen, actions, self.player)):
            assert self.opponent is not None
            first = ~self.games["opponent_has_played"][chosen]
            self.games["opponent_has_played"][chosen] = True
            seen = self.observe(chosen, OPPONENT)
            answer = self.opponent(seen, torch.from_numpy(chosen), torch.from_numpy(first))
            actions = self._legal("The opponent's", chosen, answer)

    def _legal(self, whose: str, chosen: np.ndarray, action: Tensor) -> np.ndarray:
        if action.shape != chosen.shape or action.is_floating_point():
            raise UserError(f"{whose} action must be one whole number a game, not {action}.")
        actions = np.ascontiguousarray(action.numpy(force=True), np.int64)
        if (index := table.first_illegal(self.games, chosen, actions)) >= 0:
            game = self.games[chosen[index]]
            legal = sorted(game["actions"][: game["action_count"]].tolist())
            raise UserError(
                f"{whose} action {actions[index]} is masked. The legal ones are {legal}."
            )
        return actions


def standing(games: np.ndarray, weights: TrictracSettings) -> np.ndarray:
    """Return the sum of the agent's rewards so far, in each game."""
    earned = weights.point_reward * games["marked"] + weights.hole_reward * games["holes"]
    earned += weights.win_reward * (games["holes"] >= WINNING_HOLES)
    return earned[:, AGENT] - earned[:, OPPONENT]
