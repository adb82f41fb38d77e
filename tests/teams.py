"""Tiny PettingZoo tasks whose answers are known."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Echo(ParallelEnv):
    """Each agent must repeat its own coin, in its own spaces. The best return is 1 for each.

    With `steady`, each step pays 1 until a time limit. With `early`, the first agent leaves first.
    """

    metadata = {"name": "echo"}  # noqa: RUF012
    possible_agents = ("left", "right", "third")

    def __init__(self, steady=False, early=False, discrete=False):
        self.steady, self.early = steady, early
        self.views = {"left": Box(0, 1, (1,)), "right": Discrete(2), "third": Box(0, 1, (2, 2))}
        self.moves = {"left": Box(-2, 2, (1,)), "right": Box(10, 20, (2,)), "third": Box(0, 1, ())}
        if discrete:
            self.moves["right"] = Discrete(2)

    def observation_space(self, agent):
        return self.views[agent]

    def action_space(self, agent):
        return self.moves[agent]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        self.coins = {agent: int(self.random.integers(2)) for agent in self.agents}
        return self.observe(), {}

    def observe(self):
        return {a: np.full(self.views[a].shape, self.coins[a]) for a in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.steps += 1
        rewards, observations = {}, self.observe()
        for agent, action in actions.items():
            space = self.moves[agent]
            assert space.contains(np.asarray(action)), f"{action!r} is outside {space}"
            share = (action - space.low) / (space.high - space.low)
            error = np.abs(share - 0.2 - 0.6 * self.coins[agent]).mean()
            rewards[agent] = 1.0 if self.steady else 1 - error
        ended = {a: not self.steady or (self.early and a == "left") for a in self.agents}
        cut = dict.fromkeys(self.agents, self.steps == 3)
        self.agents = [agent for agent in self.agents if not (ended[agent] or cut[agent])]
        return observations, rewards, ended, cut, {}


parallel_env = Echo
