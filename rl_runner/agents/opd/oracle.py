"""What the teacher sees: the task's privileged view in place of its observation."""

from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box
from torch import Tensor

from rl_runner.agents.ppo.policy import ActorCritic
from rl_runner.interfaces import BatchedEnv, Observation, Policy, State, Step


def oracle_view(observation: Observation) -> Observation:
    assert observation.privileged is not None
    return observation._replace(features=observation.privileged, privileged=None)


class OracleView(BatchedEnv):
    def __init__(self, env: BatchedEnv) -> None:
        self.env, self.num_envs, self.device = env, env.num_envs, env.device
        self.has_idle_steps, self.capturable = env.has_idle_steps, env.capturable
        view = Box(-np.inf, np.inf, (env.spec.privileged_size,))
        self.spec = replace(env.spec, observation_space=view, privileged_size=0)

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


class Teacher(Policy):
    """The teacher's network, acting on the task as it is."""

    def __init__(self, network: ActorCritic) -> None:
        super().__init__()
        self.network, self.state_size = network, 0

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        return self.network.act(oracle_view(observation), state, first, deterministic)
