"""Tiny PettingZoo tasks whose answers are known."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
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


class Toy(ParallelEnv):
    metadata = {"name": "toy", "render_modes": ["rgb_array"]}  # noqa: RUF012
    view, move = Discrete(2), Discrete(2)

    def observation_space(self, agent):
        return self.view

    def action_space(self, agent):
        return self.move

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        self.begin()
        return {agent: self.observe(agent) for agent in self.agents}, self.infos()

    def infos(self):
        return {agent: {} for agent in self.agents}

    def outcome(self, rewards, ended, acted):
        """`ended` lists the agents that terminate."""
        shown = {agent: self.observe(agent) for agent in {*acted, *self.agents}}
        self.agents = [agent for agent in self.agents if agent not in ended]
        flags = {agent: agent in ended for agent in acted}
        return shown, rewards, flags, dict.fromkeys(acted, False), self.infos()

    def render(self):
        return np.full((8, 8, 3), 40 * self.steps, np.uint8)


class Parity(Toy):
    """Each agent sees its own coin. Whatever they do, both earn 1 if the coins differ, or else -1.

    With `hidden`, they see nothing, and only state() holds the coins.
    """

    possible_agents = ("a", "b")

    def __init__(self, hidden=False):
        self.hidden = hidden

    def begin(self):
        self.coins = dict(zip(self.agents, self.random.integers(2, size=2), strict=True))

    def observe(self, agent):
        return 0 if self.hidden else self.coins[agent]

    def state(self):
        return np.array(list(self.coins.values())) if self.hidden else super().state()

    def step(self, actions):
        reward = 1.0 if self.coins["a"] != self.coins["b"] else -1.0
        return self.outcome(dict.fromkeys(actions, reward), list(actions), actions)


class Shifts(Toy):
    """An agent sees its coin as each shift begins, and earns 1 for naming it on the second step.

    "early" works steps 0 and 1, and returns for 3 and 4. "late" joins for 2 and 3, and "boss"
    stays throughout and earns nothing. So the best returns are 2 and 1, and they need memory.
    """

    possible_agents = ("early", "boss", "late")
    view = Discrete(3)
    STARTS = {"early": (0, 3), "late": (2,)}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def begin(self):
        self.agents = ["early", "boss"]
        self.coins = self.random.integers(2, size=6)

    def observe(self, agent):
        return self.coins[self.steps] if self.steps in self.STARTS.get(agent, ()) else 2

    def step(self, actions):
        assert list(actions) == self.agents
        leaving = [a for a in actions if self.steps - 1 in self.STARTS.get(a, ())]
        rewards = {a: float(actions[a] == self.coins[self.steps - 1]) for a in leaving}
        self.steps += 1
        self.agents += [a for a, starts in self.STARTS.items() if self.steps in starts]
        return self.outcome(rewards, leaving + ["boss"] * (self.steps == 5), actions)


class Crew(Toy):
    """Five agents, of whom the two pickers share their spaces. Each earns 1 for its right action.

    The pickers are masked by their observation and the dial by its info. An illegal action raises.
    """

    possible_agents = ("picker_0", "slider", "dial", "picker_1", "tool")

    def observation_space(self, agent):
        picker = Dict({"coin": Discrete(2), "action_mask": Box(0, 1, (3,), np.int8)})
        return picker if "picker" in agent else self.view

    def action_space(self, agent):
        tool = Dict({"grip": Box(0, 1, (1,)), "kind": Discrete(2, start=5)})
        others = {"slider": Box(-1, 1, (2,)), "dial": MultiDiscrete([2, 3]), "tool": tool}
        return others.get(agent, Discrete(3))

    def begin(self):
        self.coin = int(self.random.integers(2))

    def observe(self, agent):
        mask = np.int8([1, 1, 0] if self.coin else [0, 1, 1])
        return {"coin": self.coin, "action_mask": mask} if "picker" in agent else self.coin

    def infos(self):
        return {"dial": {"action_mask": (np.int8([1, 1]), np.int8([0, 1, 1]))}}

    def step(self, actions):
        assert all(self.action_space(a).contains(own) for a, own in actions.items()), actions
        assert 2 * self.coin not in (actions["picker_0"], actions["picker_1"])
        assert actions["dial"][1] != 0
        is_right = {  # The pickers see the same and must differ, so they must know who they are.
            "picker_0": actions["picker_0"] == 1,
            "picker_1": actions["picker_1"] != 1,
            "slider": (actions["slider"][0] > 0) == self.coin,
            "dial": actions["dial"].tolist() == [self.coin, 2],
            "tool": actions["tool"]["kind"] == 5 + self.coin,
        }
        return self.outcome({a: float(v) for a, v in is_right.items()}, list(actions), actions)


class Screens(Toy):
    """Each agent sees a picture, whose brightness is the action that earns 1."""

    possible_agents = (0, 1)
    view = Box(0, 255, (6, 6, 1), np.uint8)

    def begin(self):
        self.coins = self.random.integers(2, size=2)

    def observe(self, agent):
        return np.full(self.view.shape, 255 * self.coins[agent], np.uint8)

    def state(self):
        return np.zeros((60, 60, 3), np.uint8)

    def step(self, actions):
        rewards = {a: float(own == self.coins[a]) for a, own in actions.items()}
        return self.outcome(rewards, list(actions), actions)
