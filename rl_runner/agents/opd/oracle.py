"""What the teacher sees: the task's privileged view in place of its observation."""

from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box
from torch import Tensor

from rl_runner.interfaces import BatchedEnv, Observation, State, Step, TaskSpec


def oracle_spec(spec: TaskSpec) -> TaskSpec:
    view, groups = Box(-np.inf, np.inf, (spec.privileged_size,)), spec.privileged_groups
    seen = replace(spec, observation_space=view, groups=groups, history=1, encoder=None)
    return replace(seen, privileged_size=0, privileged_groups={})


def oracle_view(observation: Observation) -> Observation:
    assert observation.privileged is not None
    return observation._replace(features=observation.privileged, privileged=None)


class OracleView(BatchedEnv):
    def __init__(self, env: BatchedEnv) -> None:
        self.env, self.num_envs, self.device = env, env.num_envs, env.device
        self.has_idle_steps, self.capturable = env.has_idle_steps, env.capturable
        self.spec = oracle_spec(env.spec)

    def reset(self, seed: int) -> Observation:
        return oracle_view(self.env.reset(seed))

    def step(self, action: Tensor) -> Step:
        step = self.env.step(action)
        following, final = oracle_view(step.observation), oracle_view(step.final_observation)
        return step._replace(observation=following, final_observation=final)

    def state_dict(self) -> State:
        return self.env.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.env.load_state_dict(state)
