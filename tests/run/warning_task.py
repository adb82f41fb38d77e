"""A task that logs warnings, of which one differs between the ranks."""

import logging

from gymnasium.envs.classic_control import CartPoleEnv

from rl_runner.backends import ranks

unsaid = ["on every rank", "on rank {}"]


class Warns(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        while unsaid and self.steps == 30:
            logging.getLogger("rl_runner.tests").warning(unsaid.pop().format(ranks.index()))
        return super().step(action)
