"""PQN (Gallici et al., 2024): Q-learning on rollouts, with no replay buffer or target network.

It uses only public names, so a copy of this file works as an algorithm of your own.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from rl_runner.agents import (
    Batch,
    Decision,
    Loss,
    OnPolicyAgent,
    OnPolicyConfig,
    Rollout,
    Runtime,
    Targets,
    Tower,
    lambda_returns,
    setting,
)
from rl_runner.interfaces import Accepts, BatchedEnv, CoreConfig, Observation, Policy, TaskSpec


@dataclass
class PqnConfig(OnPolicyConfig):
    accepts: ClassVar[Accepts] = Accepts((Discrete,), masks=True)

    learning_rate: float = setting(5e-4, "Adam's step size at the start.", above=0)
    n_steps: int = setting(32, "The steps that each env takes in one rollout.", low=1)
    n_minibatches: int = setting(
        32, "The minibatches in one rollout, if batch_size is null.", low=1, fixed=True
    )
    n_epochs: int = setting(2, "The passes over each rollout.", low=1)
    max_grad_norm: float | None = setting(10.0, "The limit on the gradient's norm.", above=0)
    q_lambda: float = setting(0.65, "The λ of the Q(λ) targets.", low=0, high=1)
    final_epsilon: float = setting(
        0.05, "The share of random actions once exploration has fallen.", low=0, high=1
    )
    exploration_fraction: float = setting(
        0.1, "The share of the run over which ε falls from 1.", above=0, high=1
    )

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> "QNetwork":
        return QNetwork(spec, network, self.final_epsilon)

    def build_agent(self, policy: "QNetwork", env: BatchedEnv, runtime: Runtime) -> "Pqn":
        return Pqn(self, policy, env, runtime)


class QNetwork(Policy):
    state_size = 0

    def __init__(self, spec: TaskSpec, network: CoreConfig, epsilon: float) -> None:
        super().__init__()
        assert isinstance(spec.action_space, Discrete)
        self.tower = Tower(spec, network)
        self.head = nn.Linear(self.tower.core.output_size, int(spec.action_space.n))
        self.first_action, self.epsilon = int(spec.action_space.start), epsilon

    def forward(self, observation: Observation) -> Tensor:
        """Return Q[N, actions], which is minus infinity for an illegal action."""
        return legal_only(self.head(self.tower.feed_forward(observation.features)), observation)

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        q = self(observation)
        index = q.argmax(1) if deterministic else epsilon_greedy(q, observation, self.epsilon)
        return index + self.first_action, state


def legal_only(scores: Tensor, observation: Observation) -> Tensor:
    return scores if observation.mask is None else scores.where(observation.mask, -torch.inf)


def epsilon_greedy(q: Tensor, observation: Observation, epsilon: float | Tensor) -> Tensor:
    explores = torch.rand_like(q[:, :1]) < epsilon
    return torch.where(explores, legal_only(torch.rand_like(q), observation), q).argmax(1)


class Pqn(OnPolicyAgent):
    policy: QNetwork

    def act(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        q = self.policy(observation)
        index = epsilon_greedy(q, observation, self.scheduled["epsilon"])
        extras = {"index": index, "value": q.amax(1)}
        return Decision(index + self.policy.first_action, state, extras)

    def targets(self, rollout: Rollout) -> Targets:
        next_value = rollout.next_values(rollout["value"], lambda obs, _: self.policy(obs).amax(1))
        returns = lambda_returns(
            reward=rollout["reward"],
            next_value=next_value,
            terminated=rollout["terminated"],
            truncated=rollout["truncated"],
            gamma=self.config.gamma,
            trace=self.config.q_lambda,
        )
        return {"return": returns}, {}

    def loss(self, batch: Batch) -> Loss:
        q = self.policy(batch.observation).gather(1, batch.extras["index"][:, None]).squeeze(1)
        loss = 0.5 * (q - batch.extras["return"]).square().mean()
        return loss, {"loss": loss, "q": q.mean()}

    def schedule(self, progress: float) -> dict[str, float]:
        left = max(1 - progress / self.config.exploration_fraction, 0)
        epsilon = self.config.final_epsilon + left * (1 - self.config.final_epsilon)
        return super().schedule(progress) | {"epsilon": epsilon}
