"""The off-policy driver: take a few steps into a replay, and then learn from samples of it."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rl_runner.agents.driver import Driver, DriverConfig, Updates
from rl_runner.agents.optimizers import polyak_update
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.collector import Decision
from rl_runner.experience.replay import Replay, replay_bytes
from rl_runner.experience.store import Batch
from rl_runner.experience.transfer import to_device
from rl_runner.interfaces import BatchedEnv, Observation, State, TaskSpec
from rl_runner.settings import setting

LEAST_ITERATION_STEPS = 512  # Updates from a replay are too frequent to log one by one.


@dataclass
class OffPolicyConfig(DriverConfig):
    stores_on_host: ClassVar[bool] = True

    tau: float = setting(
        0.01, "The share of the online weights that a target takes at each update.", above=0, high=1
    )
    batch_size: int = setting(256, "The steps in one minibatch.", low=1, high=2**20)
    buffer_size: int = setting(200_000, "The steps that the replay holds.", low=1, fixed=True)
    learning_starts: int = setting(1000, "The steps of random actions before any update.", low=0)
    train_freq: int = setting(1, "The steps that each env takes between updates.", low=1)
    gradient_steps: int = setting(1, "The minibatches in each update.", low=1)

    def memory(self, spec: TaskSpec, policy: Any, num_envs: int) -> tuple[int, str]:
        return replay_bytes(spec, self.buffer_size, num_envs), "algo.buffer_size or env.num_envs"


class OffPolicyAgent(Driver):
    def __init__(
        self, config: OffPolicyConfig, policy: Any, env: BatchedEnv, runtime: Runtime
    ) -> None:
        super().__init__(config, policy, env, runtime)
        self.replay = Replay(env.spec, config.buffer_size, env.num_envs, env.has_idle_steps)

    @abstractmethod
    def act_at_random(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        """Stand in for `act` until learning starts."""

    @abstractmethod
    def target_networks(self) -> tuple[nn.Module, nn.Module]:
        """Return the target networks, and the online ones that they follow after each update."""

    def batch(self, drawn: Any) -> Batch:
        return self.replay.batch(drawn)

    def play_and_learn(self, updates: Updates) -> int:
        config, replay, collector = self.config, self.replay, self.collector
        targets, online = (list(network.parameters()) for network in self.target_networks())
        steps = 0
        while steps < LEAST_ITERATION_STEPS:
            act = self.act_at_random if replay.steps < config.learning_starts else self.fast_act
            seen = []
            for _ in range(config.train_freq):
                features = collector.observation.features.clone()
                steps += collector.collect(act, replay, 1)
                seen.append(collector.without_idle(features))
            if not any(map(len, seen)):
                continue  # Every env only reset.
            if config.normalize_observation:
                self.observe(Observation(torch.cat(seen)))
            if replay.steps > config.learning_starts:
                for _ in range(config.gradient_steps):
                    drawn = replay.sample(config.batch_size)
                    self.update(to_device(drawn, self.runtime.device), updates)
                    polyak_update(targets, online, config.tau)
        return steps

    def state_dict(self) -> State:
        return super().state_dict() | {"replay": self.replay.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.replay.load_state_dict(state["replay"])
        if not state["collector"]:
            self.replay.cut_episodes()
