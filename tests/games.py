"""Tiny turn-based PettingZoo games whose answers are known."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv


class Turns(AECEnv):
    metadata = {"name": "turns", "render_modes": ["rgb_array"]}  # noqa: RUF012
    possible_agents = ("north", "south")

    def observation_space(self, agent):
        return self.view

    def action_space(self, agent):
        return self.move

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = self.each(0), self.each(0)
        self.terminations, self.truncations = self.each(False), self.each(False)
        self.infos, self.agent_selection = self.each({}), self.agents[0]
        self.begin()

    def each(self, value):
        return dict.fromkeys(self.agents, value)

    def other(self, agent):
        return self.possible_agents[1 - self.possible_agents.index(agent)]


class Nim(Turns):
    """Take one to three stones, and win with the last. The winning move leaves a multiple of 4.

    `mask` says where the mask is given. An illegal move raises.
    """

    move = Discrete(3, start=1)

    def __init__(self, most=10, mask="observation", players=2, render_mode=None):
        self.most, self.mask, self.render_mode = most, mask, render_mode
        self.possible_agents = ("north", "south", "west")[:players]
        self.view = Discrete(most + 1)
        if mask == "observation":
            self.view = Dict({"stones": self.view, "action_mask": Box(0, 1, (3,), np.int8)})

    def begin(self):
        self.leave(self.random.integers(1, self.most + 1))

    def leave(self, stones):
        assert stones >= 0
        self.stones, self.legal = stones, np.int8(np.arange(1, 4) <= stones)
        if self.mask != "observation":
            self.infos = self.each({"action_mask": self.legal[: 2 if self.mask == "short" else 3]})

    def observe(self, agent):
        both = {"stones": self.stones, "action_mask": self.legal}
        return both if self.mask == "observation" else self.stones

    def step(self, action):
        mover, self.agent_selection = self.agent_selection, self.other(self.agent_selection)
        self.leave(self.stones - action)
        if not self.stones:
            self.rewards, self.terminations = {mover: 1, self.other(mover): -1}, self.each(True)

    def render(self):
        return np.full((8, 8, 3), 20 * self.stones, np.uint8)


class OtherNim(Nim):
    """This stands for another game that has the same spaces."""


class Lopsided(Nim):
    def action_space(self, agent):
        return self.move if agent == "north" else Discrete(2)


class Script(Turns):
    """The moves change nothing. Each row is (mover, north's reward, south's reward, who is out).

    A player observes the number of moves so far. With `cut`, those who are out are truncated.
    """

    view, move = Box(0, 99, (1,)), Box(-1, 1, (2,))

    def __init__(self, rows, cut=False):
        self.rows, self.cut = rows, cut

    def begin(self):
        self.moves, self.agent_selection = 0, self.rows[0][0]

    def observe(self, agent):
        assert agent in self.agents
        return np.float32([self.moves])

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        assert self.move.contains(action)
        _, north, south, out = self.rows[self.moves]
        self.rewards = {a: {"north": north, "south": south}[a] for a in self.agents}
        (self.truncations if self.cut else self.terminations).update(dict.fromkeys(out, True))
        self.moves += 1
        self.agent_selection = self.rows[self.moves % len(self.rows)][0]
        self._deads_step_first()


env = Nim
