"""The settings of the stock Stable-Baselines3 algorithms. Names and defaults are SB3's own.

SB3 is slow to import, so it is imported only by a run that uses it.
"""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, flatdim

from rl_runner import spaces
from rl_runner.agents.off_policy import MOST_GRADIENT_STEPS
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.backends.runtime import Runtime
from rl_runner.errors import UserError
from rl_runner.experience.store import step_bytes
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
BATCH_SIZE = "The steps in one minibatch."
TAU = "The share of the online weights that a target takes at each update."
N_STEPS = "The steps that each env takes in one rollout."
GAE_LAMBDA = "The λ of GAE. A higher one gives less bias and more variance."
GRADIENT_LIMIT = "The limit on the gradient's norm."
TRAIN_FREQ = "The steps that each env takes between updates."


@dataclass
class Sb3Config(AgentConfig):
    algorithm: ClassVar[str]  # This is the name of SB3's class.
    policy_options: ClassVar[dict[str, Any]] = {}

    learning_rate: float = setting(3e-4, LEARNING_RATE, above=0)
    lr_schedule: str = setting(
        "constant", "How the learning rate falls to 0 over the run.", choices=tuple(SCHEDULES)
    )
    gamma: float = setting(0.99, "The discount for each step.", low=0, high=1)
    normalize_observation: bool = setting(
        False, "Standardise observations by their running mean and std.", fixed=True
    )

    @property
    def stores_on_host(self) -> bool:
        return True

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        from rl_runner.agents.sb3.agent import Sb3Policy

        return Sb3Policy(self.algorithm, spec, network, **self.policy_options)

    def build_agent(self, policy: Any, env: BatchedEnv, runtime: Runtime) -> Agent:
        from rl_runner.agents.sb3.agent import Sb3Agent

        return Sb3Agent(self.algorithm, policy, env, runtime, **self.arguments(env))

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
    ent_coef: float = setting(0.0, "The weight of the entropy bonus.", low=0)
    vf_coef: float = setting(0.5, "The weight of the critic's squared error.", low=0)
    max_grad_norm: float = setting(0.5, GRADIENT_LIMIT, above=0)

    def memory(self, spec: TaskSpec, policy: Policy, num_envs: int) -> tuple[int, str]:
        return 4 * self.n_steps * num_envs * step_bytes(spec), "algo.n_steps or env.num_envs"


@dataclass
class Sb3PpoConfig(OnPolicyConfig):
    algorithm: ClassVar[str] = "PPO"

    batch_size: int = setting(64, BATCH_SIZE, low=2)
    n_epochs: int = setting(10, "The passes over each rollout.", low=1)
    clip_range: float = setting(0.2, "How far a probability ratio may move from 1.", above=0)
    target_kl: float | None = setting(
        None, "An update ends once its KL passes 1.5 times this.", above=0
    )

    def fit_sizes(self, network: CoreConfig, num_envs: int) -> None:
        if self.batch_size > self.n_steps * num_envs:
            raise UserError(
                f"algo.batch_size={self.batch_size} is more than the rollout, algo.n_steps="
                f"{self.n_steps} x env.num_envs={num_envs}. Lower it, or raise one of those."
            )


@dataclass
class A2cConfig(OnPolicyConfig):
    algorithm: ClassVar[str] = "A2C"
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

    buffer_size: int = setting(1_000_000, "The steps that the replay holds.", low=1, fixed=True)
    learning_starts: int = setting(100, "The steps of random actions before any update.", low=0)
    batch_size: int = setting(256, BATCH_SIZE, low=1)
    tau: float = setting(0.005, TAU, above=0, high=1)
    train_freq: int = setting(1, TRAIN_FREQ, low=1)
    gradient_steps: int | None = setting(
        None,
        "The minibatches in each update. Null keeps SB3's number for each step.",
        low=1,
        high=MOST_GRADIENT_STEPS,
    )

    def memory(self, spec: TaskSpec, policy: Policy, num_envs: int) -> tuple[int, str]:
        # SB3 stores each observation twice, once as the next one of the step before.
        return 2 * self.buffer_size * step_bytes(spec), "algo.buffer_size"

    def arguments(self, env: BatchedEnv) -> dict[str, Any]:
        usual = max(self.train_freq * env.num_envs // self.steps_per_update, 1)
        return super().arguments(env) | {"gradient_steps": self.gradient_steps or usual}


@dataclass
class SacConfig(OffPolicyConfig):
    algorithm: ClassVar[str] = "SAC"

    ent_coef: float | None = setting(
        None, "The entropy's temperature. Null learns it.", low=0, fixed=True
    )

    def arguments(self, env: BatchedEnv) -> dict[str, Any]:
        return super().arguments(env) | ({"ent_coef": "auto"} if self.ent_coef is None else {})


@dataclass
class DdpgConfig(OffPolicyConfig):
    algorithm: ClassVar[str] = "DDPG"
    policy_options: ClassVar[dict[str, Any]] = {"n_critics": 1}

    learning_rate: float = setting(1e-3, LEARNING_RATE, above=0)
    action_noise: float = setting(
        0.1, "The std of the exploration noise, in units where the bounds are ±1.", low=0
    )

    def arguments(self, env: BatchedEnv) -> dict[str, Any]:
        from stable_baselines3.common.noise import NormalActionNoise

        ones = np.ones(flatdim(env.spec.action_space))
        noise = NormalActionNoise(0 * ones, self.action_noise * ones)
        return super().arguments(env) | {"action_noise": noise}


@dataclass
class Td3Config(DdpgConfig):
    algorithm: ClassVar[str] = "TD3"
    policy_options: ClassVar[dict[str, Any]] = {"n_critics": 2}

    policy_delay: int = setting(2, "The critic's updates for each of the actor's.", low=1)
    target_policy_noise: float = setting(0.2, "The std of the noise on target actions.", low=0)
    target_noise_clip: float = setting(0.5, "The limit on the noise on target actions.", low=0)


@dataclass
class DqnConfig(OffPolicyConfig):
    accepts: ClassVar[Accepts] = Accepts((Discrete,))
    algorithm: ClassVar[str] = "DQN"
    steps_per_update: ClassVar[int] = 4

    learning_rate: float = setting(1e-4, LEARNING_RATE, above=0)
    batch_size: int = setting(32, BATCH_SIZE, low=1)
    tau: float = setting(1.0, TAU, above=0, high=1)
    train_freq: int = setting(4, TRAIN_FREQ, low=1)
    target_update_interval: int = setting(
        10_000, "The steps between updates of the target network.", low=1
    )
    exploration_fraction: float = setting(
        0.1, "The share of the run over which ε falls.", above=0, high=1
    )
    exploration_initial_eps: float = setting(
        1.0, "The share of random actions, ε, at the start.", low=0, high=1
    )
    exploration_final_eps: float = setting(
        0.05, "The share of random actions, ε, at the end.", low=0, high=1
    )
    max_grad_norm: float = setting(10.0, GRADIENT_LIMIT, above=0)
