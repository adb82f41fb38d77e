"""The settings of `algo=maddpg`, `iddpg` and `co_maddpg`."""

from dataclasses import dataclass
from typing import ClassVar

from gymnasium.spaces import Box

from rl_runner.agents.maddpg.agent import Maddpg
from rl_runner.agents.maddpg.policy import TeamPolicy
from rl_runner.agents.off_policy import OffPolicyConfig
from rl_runner.backends.runtime import Runtime
from rl_runner.errors import UserError
from rl_runner.interfaces import Accepts, Agent, BatchedEnv, CoreConfig, Policy, TaskSpec
from rl_runner.networks.mlp import MlpConfig
from rl_runner.settings import setting


@dataclass
class MaddpgConfig(OffPolicyConfig):
    accepts: ClassVar[Accepts] = Accepts((Box,), multi_agent=True)

    learning_rate: float = setting(1e-3, "Adam's step size for the actors, at the start.", above=0)
    gamma: float = setting(0.95, "The discount for each step.", low=0, high=1)
    critic_learning_rate: float = setting(
        2e-3, "Adam's step size for the critics, at the start.", above=0
    )
    critic: str = setting(
        "joint",
        "A critic sees its own agent's observation and action, or everyone's.",
        choices=("local", "joint"),
        fixed=True,
    )
    update_order: str = setting(
        "simultaneous",
        "Actors learn against the others' stored actions, or in turn against their present ones.",
        choices=("simultaneous", "leader_follower"),
    )
    leader: str | None = setting(None, "The agent that learns first. Null is the task's first.")
    critic_sizes: list[int] = setting(
        [64, 64], "The widths of the critics' ReLU layers.", low=1, fixed=True
    )
    logit_penalty: float = setting(
        1e-3, "The weight of a penalty on an actor's squared output, before its sigmoid.", low=0
    )
    noise_theta: float = setting(
        0.15, "The share of the Ornstein-Uhlenbeck noise that fades at each step.", low=0, high=1
    )
    noise_sigma: float = setting(
        0.2, "The std of the noise at the start, as a share of the action's range.", low=0
    )
    noise_sigma_final: float = setting(0.05, "The std of the noise at the end.", low=0)
    noise_fraction: float = setting(
        0.8, "The share of the run over which the noise falls.", above=0, high=1
    )

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        if self.leader not in (None, *spec.agents):
            raise UserError(f"algo.leader={self.leader} is none of {', '.join(spec.agents)}.")
        critic = MlpConfig(hidden_sizes=self.critic_sizes, activation="relu")
        return TeamPolicy(spec, network, critic, joint=self.critic == "joint")

    def build_agent(self, policy: TeamPolicy, env: BatchedEnv, runtime: Runtime) -> Agent:
        return Maddpg(self, policy, env, runtime)
