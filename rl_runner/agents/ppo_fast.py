"""`algo=ppo`: PPO's settings, and the choice of the fastest form of it that fits a run."""

from dataclasses import dataclass

from rl_runner.agents.ppo import Ppo, PpoConfig
from rl_runner.agents.ppo_compiled import CompiledPpo
from rl_runner.interfaces import Agent, BatchedEnv
from rl_runner.networks.actor_critic import ActorCritic
from rl_runner.networks.compiled import has_kernels
from rl_runner.settings import setting


@dataclass
class FastPpoConfig(PpoConfig):
    fused: bool = setting(
        True, "Use compiled kernels on the CPU, and a CUDA graph on a GPU, where they fit."
    )

    def build_agent(self, policy: ActorCritic, env: BatchedEnv, seed: int) -> Agent:
        on_cpu = policy.value_head.weight.is_cpu
        if self.fused and on_cpu and not env.spec.masked and has_kernels(policy):
            return CompiledPpo(self, policy, env, seed)
        return Ppo(self, policy, env, seed)
