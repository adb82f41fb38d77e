"""A core, a batched task and a log writer, as a user would write them."""

import json

import torch
from gymnasium.spaces import Box, Discrete

from rl_runner.interfaces import BatchedEnv, Core, Observation, Step, TaskSpec


class OneLayer(Core):
    def __init__(self, input_size, width):
        super().__init__()
        self.state_size, self.output_size = 0, width
        self.layer = torch.nn.Linear(input_size, width)

    def forward(self, x, state, first, elapsed):
        return self.layer(x).tanh(), state


class Signs(BatchedEnv):
    """Name the sign of a number."""

    spec = TaskSpec(Box(-9, 9, (1,)), Discrete(2), score="accuracy")

    def __init__(self, num_envs, prize):
        self.num_envs, self.prize = num_envs, prize
        self.generator = torch.Generator()

    def reset(self, seed):
        self.generator.manual_seed(seed)
        return self.deal()

    def deal(self):
        self.number = torch.randn(self.num_envs, 1, generator=self.generator)
        return Observation(self.number)

    def step(self, action):
        right = (action == (self.number[:, 0] > 0)).float()
        ended, dealt = torch.ones(self.num_envs, dtype=torch.bool), self.deal()
        return Step(dealt, self.prize * right, ended, ~ended, dealt, {"accuracy": right})

    def baselines(self):
        return {"always_plus": lambda observation: torch.ones(self.num_envs)}


class JsonLines:
    def __init__(self, folder, config, name):
        self.file = (folder / name).open("a")

    def write(self, step, row):
        print(json.dumps({"step": step, **row}), file=self.file)

    def close(self):
        self.file.close()


class Branching(Core):
    """It looks at its input's values, which no export can follow."""

    def __init__(self, input_size):
        super().__init__()
        self.state_size, self.output_size = 0, input_size

    def forward(self, x, state, first, elapsed):
        return x if x.sum() > 0 else -x, state


class Counting(Branching):
    """It takes its input's len, which an export turns into a constant."""

    def forward(self, x, state, first, elapsed):
        return x + torch.ones(len(x[0]), 1), state
