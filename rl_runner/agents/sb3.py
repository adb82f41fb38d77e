"""The settings of the stock Stable-Baselines3 algorithms. Names and defaults are SB3's own."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Discrete, flatdim
from stable_baselines3.common.noise import NormalActionNoise

from rl_runner import spaces
from rl_runner.agents.sb3_bridge import Sb3Agent, Sb3Policy
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.errors import UserError
from rl_runner.experience.rollout import transition_bytes
from rl_runner.interfaces import (
    Accepts,
    Agent,
    AgentConfig,
    BatchedEnv,
    CoreConfig,
    Policy,
    TaskSpec,
)
from rl_runner.settings import setting

LEARNING_RATE = "The optimiser's step size at the start."
BATCH_SIZE = "Steps in one minibatch."
TAU = "Share of the online weights that a target takes at each update."
N_STEPS = "Steps of each copy in one rollout."
GAE_LAMBDA = "Trade of bias for variance in advantages."
GRADIENT_LIMIT = "Limit on the gradient's norm."
TRAIN_FREQ = "Steps of each copy between updates."


@dataclass
class Sb3Config(AgentConfig):
    algorithm: ClassVar[type]
    policy_options: ClassVar[dict[str, Any]] = {}

    learning_rate: float = setting(3e-4, LEARNING_RATE, above=0)
    lr_schedule: str = setting("constant", "How it falls to 0.", choices=tuple(SCHEDULES))
    gamma: float = setting(0.99, "Discount for each step.", low=0, high=1)
    normalize_observation: bool = setting(
        False, "Standardise observations by running statistics.", fixed=True
    )

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        return Sb3Policy(self.algorithm, spec, network, **self.policy_options)

    def build_agent(self, policy: Sb3Policy, env: BatchedEnv, seed: int) -> Agent:
        return Sb3Agent(self.algorithm, policy, env, seed, **self.arguments(env))

    def arguments(self, env: BatchedEnv) -> dict[str, Any]:
        arguments = asdict(self)
        del arguments["kind"]
        schedule = SCHEDULES[arguments.pop("lr_schedule")]
        return arguments | {"learning_rate": lambda left: self.learning_rate * schedule(1 - left)}


@dataclass
class OnPolicyConfig(Sb3Config):
    accepts: ClassVar[Accepts] = Accepts(spaces.SIMPLE_SPACES)

    n_steps: int = setting(2048, N_STEPS, low=1)
    gae_lambda: float = setting(0.95, GAE_LAMBDA, low=0, high=1)
    ent_coef: float = setting(0.0, "Weight of the entropy bonus.", low=0)
    vf_coef: float = setting(0.5, "Weight of the critic's squared error.", low=0)
    max_grad_norm: float = setting(0.5, GRADIENT_LIMIT, above=0)

    def memory(self, spec: TaskSpec, policy: Policy, num_envs: int) -> tuple[int, str]:
        return 2 * self.n_steps * num_envs * transition_bytes(spec), "algo.n_steps or env.num_envs"


@dataclass
class Sb3PpoConfig(OnPolicyConfig):
    algorithm: ClassVar[type] = sb3.PPO

    batch_size: int = setting(64, BATCH_SIZE, low=2)
    n_epochs: int = setting(10, "Passes over each rollout.", low=1)
    clip_range: float = setting(0.2, "How far a probability ratio may leave 1.", above=0)
    target_kl: float | None = setting(None, "End an update at 1.5 times this KL.", above=0)

    def fit_sizes(self, network: CoreConfig, num_envs: int) -> None:
        if self.batch_size > self.n_steps * num_envs:
            raise UserError(
                f"algo.batch_size={self.batch_size} is more than the rollout, algo.n_steps="
                f"{self.n_steps} x env.num_envs={num_envs}. Lower it, or raise one of those."
            )


@dataclass
class A2cConfig(OnPolicyConfig):
    algorithm: ClassVar[type] = sb3.A2C
    policy_options: ClassVar[dict[str, Any]] = {
        "optimizer_class": torch.optim.RMSprop,
        "optimizer_kwargs": {"alpha": 0.99, "eps": 1e-5},
    }

    learning_rate: float = setting(7e-4, LEARNING_RATE, above=0)
    n_steps: int = setting(5, N_STEPS, low=1)
    gae_lambda: float = setting(1.0, GAE_LAMBDA, low=0, high=1)


@dataclass
class OffPolicyConfig(Sb3Config):
    accepts: ClassVar[Accepts] = Accepts((Box,))
    steps_per_update: ClassVar[int] = 1

    buffer_size: int = setting(1_000_000, "Steps that the replay holds.", low=1, fixed=True)
    learning_starts: int = setting(100, "Steps of random actions before any update.", low=0)
    batch_size: int = setting(256, BATCH_SIZE, low=1)
    tau: float = setting(0.005, TAU, above=0, high=1)
    train_freq: int = setting(1, TRAIN_FREQ, low=1)
    gradient_steps: int | None = setting(
        None, "Minibatches in each update. Null keeps SB3's number per environment step.", low=1
    )

    def memory(self, spec: TaskSpec, policy: Policy, num_envs: int) -> tuple[int, str]:
        # Saving holds two more copies for a moment: the tensors, and the file's bytes.
        return 3 * self.buffer_size * transition_bytes(spec), "algo.buffer_size"

    def arguments(self, env: BatchedEnv) -> dict[str, Any]:
        usual = max(self.train_freq * env.num_envs // self.steps_per_update, 1)
        return super().arguments(env) | {"gradient_steps": self.gradient_steps or usual}


@dataclass
class SacConfig(OffPolicyConfig):
    algorithm: ClassVar[type] = sb3.SAC

    ent_coef: float | None = setting(None, "The temperature; null learns it.", low=0, fixed=True)

    def arguments(self, env: BatchedEnv) -> dict[str, Any]:
        return super().arguments(env) | ({"ent_coef": "auto"} if self.ent_coef is None else {})


@dataclass
class DdpgConfig(OffPolicyConfig):
    algorithm: ClassVar[type] = sb3.DDPG
    policy_options: ClassVar[dict[str, Any]] = {"n_critics": 1}

    learning_rate: float = setting(1e-3, LEARNING_RATE, above=0)
    action_noise: float = setting(0.1, "Deviation of exploration, where the bounds are ±1.", low=0)

    def arguments(self, env: BatchedEnv) -> dict[str, Any]:
        ones = np.ones(flatdim(env.spec.action_space))
        noise = NormalActionNoise(0 * ones, self.action_noise * ones)
        return super().arguments(env) | {"action_noise": noise}


@dataclass
class Td3Config(DdpgConfig):
    algorithm: ClassVar[type] = sb3.TD3
    policy_options: ClassVar[dict[str, Any]] = {"n_critics": 2}

    policy_delay: int = setting(2, "Critic updates for each of the actor's.", low=1)
    target_policy_noise: float = setting(0.2, "Deviation of the noise on target actions.", low=0)
    target_noise_clip: float = setting(0.5, "Limit on that noise.", low=0)


@dataclass
class DqnConfig(OffPolicyConfig):
    accepts: ClassVar[Accepts] = Accepts((Discrete,))
    algorithm: ClassVar[type] = sb3.DQN
    steps_per_update: ClassVar[int] = 4

    learning_rate: float = setting(1e-4, LEARNING_RATE, above=0)
    batch_size: int = setting(32, BATCH_SIZE, low=1)
    tau: float = setting(1.0, TAU, above=0, high=1)
    train_freq: int = setting(4, TRAIN_FREQ, low=1)
    target_update_interval: int = setting(10_000, "Steps between updates of the target.", low=1)
    exploration_fraction: float = setting(0.1, "Share of the run as ε falls.", above=0, high=1)
    exploration_initial_eps: float = setting(1.0, "ε at the start.", low=0, high=1)
    exploration_final_eps: float = setting(0.05, "ε at the end.", low=0, high=1)
    max_grad_norm: float = setting(10.0, GRADIENT_LIMIT, above=0)
