"""`algo=ppo`: PPO's settings, and the choice of the fastest form of it that fits a run."""

from dataclasses import dataclass

from rl_runner.agents.ppo import Ppo, PpoConfig
from rl_runner.agents.ppo_captured import CapturedPpo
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
        device = policy.value_head.weight.device
        if self.fused and device.type == "cpu" and not env.spec.masked and has_kernels(policy):
            return CompiledPpo(self, policy, env, seed)
        # Stopping at a KL is the host's decision. Outside a graph, a task is faster on the CPU.
        if self.fused and device.type == "cuda" and not self.target_kl:
            env = env.on(device)
            if env.device.type == "cuda":
                return CapturedPpo(self, policy, env, seed)
        return Ppo(self, policy, env, seed)
