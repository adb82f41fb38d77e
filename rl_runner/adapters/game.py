"""PettingZoo games of two players who take turns, played one move at a time.

This is what runs inside each worker process, or in the trainer itself with `env.vectorize=sync`.
"""

from copy import deepcopy
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from rl_runner import spaces
from rl_runner.adapters import forms
from rl_runner.adapters.agent_masks import AgentMask, random_action
from rl_runner.adapters.env_group import EnvGroup
from rl_runner.adapters.seeding import forked_generators, seed_global_generators
from rl_runner.errors import UserError
from rl_runner.interfaces import TaskSpec

# These stock wrappers catch only mistakes that are never made here, and double the cost of a move.
GUARDS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper")
AS_TEAM = (
    "If its agents can act at the same time, name its parallel_env instead, leave out "
    "env.opponent, and use algo=mappo."
)
PROBE_MOVES = 300


class Next(IntEnum):
    LEARNER = 0
    OPPONENT = 1
    TERMINATED = 2
    TRUNCATED = 3


class Turn(NamedTuple):
    """Where a move has left a game."""

    next: Next
    features: np.ndarray  # The player to move sees this, or the learner if the game is over.
    mask: np.ndarray  # It is empty if the game has no masks.
    reward: float  # The learner has earned this since the last Turn.
    lead: float  # This is the learner's return so far, less the opponent's.


class Game:
    """One AEC environment, with the learner in one seat."""

    def __init__(self, aec: Any, keeps_ending: bool = False) -> None:
        forms.check_reset_arguments(aec, seed=0)
        while type(aec).__name__ in GUARDS and type(aec).__module__.startswith("pettingzoo."):
            aec = aec.env
        self.pettingzoo, self.metadata = aec, getattr(aec, "metadata", {})
        self.players = list(aec.possible_agents)
        if len(self.players) != 2:
            raise UserError(
                f"This task takes turns among {len(self.players)} players, and self-play needs "
                f"exactly two. {AS_TEAM}"
            )
        first, second = ((aec.observation_space(p), aec.action_space(p)) for p in self.players)
        if first != second:
            raise UserError(
                f"One policy's weights play both seats, so they need the same spaces, but "
                f"{self.players[0]} observes {first[0]} and acts in {first[1]}, while "
                f"{self.players[1]} observes {second[0]} and acts in {second[1]}. Pad them to "
                f"agree. {AS_TEAM}"
            )
        self.observation_space, self.action_space = first
        self.flatten = spaces.Flattener(self.observation_space)
        self.blank = np.zeros(self.flatten.size, self.flatten.dtype)
        self.all_legal = np.ones(spaces.mask_size(self.action_space), bool)
        self.masks = {p: AgentMask(str(p), *first) for p in self.players if len(self.all_legal)}
        self.is_masked: bool | None = None  # The first turn of all shows whether it is.
        self.keeps_ending = keeps_ending
        self.ending: Any = None  # This is a picture of how the last game ended.

    def deal(self, seat: int, seed: int | None = None) -> Turn:
        self.pettingzoo.reset(seed=seed)
        self.learner, self.opponent = self.players[seat], self.players[1 - seat]
        self.unpaid = self.lead = 0.0
        self.has_moved = False
        self.last_turn: Turn | None = None  # This is set once the learner is out of the game.
        self.is_over = False
        return self._next_turn()

    def move(self, action: Any) -> Turn:
        aec = self.pettingzoo
        if self.is_over:  # It ended before the learner's first move, which is therefore a pass.
            self.has_moved = True
            return self._last_turn()
        self.has_moved |= aec.agent_selection == self.learner
        aec.step(action)
        rewards = aec.rewards
        own, others = (
            forms.as_number("A reward", rewards.get(p, 0)) for p in (self.learner, self.opponent)
        )
        self.unpaid, self.lead = self.unpaid + own, self.lead + own - others
        return self._next_turn()

    def render(self) -> Any:
        return self.pettingzoo.render()

    def close(self) -> None:
        self.pettingzoo.close()

    def _next_turn(self) -> Turn:
        aec = self.pettingzoo
        agents, terminated, truncated = aec.agents, aec.terminations, aec.truncations
        playing = [p for p in agents if not (terminated[p] or truncated[p])]
        if self.learner not in playing and self.last_turn is None:
            is_cut = self.learner in agents and not terminated[self.learner]
            seen = self.flatten(aec.observe(self.learner)) if is_cut else self.blank
            ending = Next.TRUNCATED if is_cut else Next.TERMINATED
            self.last_turn = Turn(ending, seen, self.all_legal, 0.0, 0.0)
        elif self.learner in playing:
            self.last_turn = None
        if not playing:
            self.is_over = True
            self.ending = self.render() if self.keeps_ending else None
            return self._last_turn()
        if aec.agent_selection not in playing:  # It must be retired for the other to play on.
            aec.step(None)
        player = aec.agent_selection
        observation = aec.observe(player)
        mask = self._mask(player, observation) if self.masks else self.all_legal
        whose = Next.LEARNER if player == self.learner else Next.OPPONENT
        return Turn(whose, self.flatten(observation), mask, self._pay(), self.lead)

    def _last_turn(self) -> Turn:
        assert self.last_turn is not None
        if self.has_moved:
            return self.last_turn._replace(reward=self._pay(), lead=self.lead)
        # Dealing again instead would leave out of the score each game that ends so soon.
        return self.last_turn._replace(next=Next.LEARNER)

    def _pay(self) -> float:
        """What the learner earns before its first move waits for that move."""
        if not self.has_moved:
            return 0.0
        reward, self.unpaid = self.unpaid, 0.0
        return reward

    def _mask(self, player: Any, observation: Any) -> np.ndarray:
        reader = self.masks[player]
        info = None if reader.source == "observation" else self.pettingzoo.infos.get(player)
        mask = reader.read(observation, info)
        if self.is_masked is None:
            self.is_masked = reader.source is not None
        if reader.source and not self.is_masked:
            raise UserError(
                f"The info of {player} has an action_mask, but the first move of all had none. "
                "Give one for every move, with all ones where every action is legal."
            )
        return mask


class GameGroup(EnvGroup):
    """A few games. Each call names those that it concerns, by their place in the group."""

    def probe(self, env: Any) -> None:
        env.deal(seat=0, seed=0)

    def describe(self) -> TaskSpec:
        game = self.envs[0]
        score = "return_mean" if self._is_cooperative() else "win_rate"
        return TaskSpec(
            game.observation_space, game.action_space, masked=game.is_masked, score=score
        )

    def _is_cooperative(self) -> bool:
        """Whether random moves pay the two players, and always alike, so that nobody can win."""
        game, space, is_paid = self.envs[0], deepcopy(self.envs[0].action_space), False
        with forked_generators(0):
            space.seed(0)
            turn = game.deal(seat=0, seed=0)
            for _ in range(PROBE_MOVES if spaces.can_act_in(space) else 0):
                if turn.next in (Next.TERMINATED, Next.TRUNCATED):
                    turn = game.deal(seat=0)
                turn = game.move(random_action(space, turn.mask if game.is_masked else None))
                if turn.lead:
                    return False
                is_paid |= turn.reward != 0
        return is_paid

    def deal(self, games: np.ndarray, seats: np.ndarray, seeds: Any = None) -> list[Turn]:
        turns = []
        for i, (game, seat) in enumerate(zip(games, seats, strict=True)):
            if (seed := None if seeds is None else int(seeds[i])) is not None:
                seed_global_generators(seed)
            turns.append(self.envs[game].deal(seat, seed))
        return turns

    def move(self, games: np.ndarray, actions: np.ndarray) -> list[Turn]:
        pairs = zip(games, self._actions(actions) if len(games) else (), strict=True)
        return [self.envs[game].move(action) for game, action in pairs]

    def render_ending(self) -> Any:
        return self.envs[0].ending

    def _actions(self, rows: np.ndarray) -> Any:
        space = self.envs[0].action_space
        is_composite = isinstance(space, spaces.COMPOSITE_SPACES)
        return spaces.each_action(space, rows) if is_composite else spaces.to_actions(space, rows)
