"""What the on-policy and the off-policy driver share: acting, optimising and the state."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.agents.optimizers import Adam
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.agents.updater import Loss, Metrics, Objective, Updater
from rl_runner.agents.warm_start import WarmStart
from rl_runner.backends.guard import Guard
from rl_runner.backends.runtime import Runtime
from rl_runner.backends.stopwatch import Stopwatch
from rl_runner.experience.batch import Batch
from rl_runner.experience.collector import Collector, Decision
from rl_runner.interfaces import Agent, AgentConfig, BatchedEnv, Iteration, Observation, State
from rl_runner.networks.tower import update_statistics
from rl_runner.settings import setting

WARM_START = (
    "With init_from, the learning rate rises from 0 over this many minibatches. Before that, an "
    "untrained critic learns alone for as many."
)


@dataclass
class DriverConfig(AgentConfig):
    learning_rate: float = setting(1e-3, "Adam's step size at the start.", above=0)
    lr_schedule: str = setting(
        "linear", "How the learning rate falls to 0 over the run.", choices=tuple(SCHEDULES)
    )
    gamma: float = setting(0.99, "The discount for each step.", low=0, high=1)
    max_grad_norm: float | None = setting(
        0.5, "The limit on the norm of each optimiser's gradient.", above=0
    )
    normalize_observation: bool = setting(
        True, "Standardise observations by their running mean and std.", fixed=True
    )
    warm_start: int = setting(200, WARM_START, low=0)
    fused: bool = setting(
        True,
        "Use the fast paths that pass their checks. False runs only plain PyTorch.",
        incidental=True,
    )


class Driver(Agent):
    """An algorithm subclasses a driver, and gives `act` and `loss` in plain PyTorch.

    The runtime may record those two. A number that they read and that changes during the run
    should come from `schedule`, which makes it a tensor in `self.scheduled`.
    """

    config: Any
    policy: Any

    def __init__(
        self, config: DriverConfig, policy: Any, env: BatchedEnv, runtime: Runtime
    ) -> None:
        self.config, self.policy, self.runtime = config, policy.eval(), runtime
        self.warm_start = WarmStart(policy, config.warm_start)
        runtime.fused = config.fused
        runtime.adopt(policy.named_modules())
        self.collector = Collector(env, runtime, self.state_size())
        self.scheduled = {name: torch.zeros((), device=runtime.device) for name in self.schedule(0)}
        objectives = self.objectives()
        guard = Guard(self, self.act, self.batch, *(each.loss for each in objectives.values()))
        self.player = self.collector.player(self.act, guard)
        self.updater = Updater(self, objectives, guard, self.pieces())

    @abstractmethod
    def act(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        """Choose an action for each of N envs, exploring as the algorithm does."""

    def loss(self, batch: Batch) -> Loss:
        """Return the number to minimise, and the metrics to log."""
        raise NotImplementedError("An agent must define `loss`, or else `objectives`.")

    def objectives(self) -> dict[str, Objective]:
        """Name the losses that each minibatch minimises in turn. By default there is one."""
        adam = Adam(self.policy.parameters(), max_norm=self.config.max_grad_norm)
        return {"loss": Objective(self.loss, {"policy": adam})}

    def schedule(self, progress: float) -> dict[str, float]:
        """Return the numbers that change over the run, at a `progress` from 0 to 1."""
        decay = SCHEDULES[self.config.lr_schedule](progress)
        return {"learning_rate": self.config.learning_rate * decay}

    def state_size(self) -> int:
        """Return the size of the state that `act` carries from step to step."""
        return self.policy.state_size

    def pieces(self) -> int:
        """Return the number of pieces in which the runtime may work through a minibatch."""
        return 1

    def should_stop(self, metrics: Metrics) -> bool | Tensor:
        """Whether a minibatch with these metrics should end the update, without its own step.

        Return a tensor rather than a bool, so that a GPU need not wait for it.
        """
        return False

    def adapt(self, metrics: Metrics) -> None:
        """Before each step but an update's first, this may change the tensors of `scheduled`."""

    def after_update(self) -> None:
        """This follows each minibatch's optimiser steps."""

    def kept_in_eval_mode(self) -> list[nn.Module]:
        """Return the parts of the policy that stay in eval mode while a loss is computed."""
        return []

    def observe(self, observation: Observation) -> None:
        """Take observations into the policy's running statistics."""
        update_statistics(self.policy, observation)

    @abstractmethod
    def play_and_learn(self, stopwatch: Stopwatch) -> None:
        """Do one iteration's work, and time its phases "collect" and "update"."""

    @abstractmethod
    def batch(self, drawn: Any) -> Batch:
        """Make a minibatch from one of the items that were given to the updater."""

    def start_from_trained(self, has_critic: bool) -> None:
        self.warm_start.begin(has_critic)

    def iterate(self, progress: float) -> Iteration:
        scheduled, updater = self.schedule(progress), self.updater
        factor = self.warm_start.advance(updater.count, updater.optimizers.values())
        scheduled = scheduled | {"learning_rate": factor * scheduled["learning_rate"]}
        for name, value in scheduled.items():
            self.scheduled[name].fill_(value)
        stopwatch = Stopwatch(self.runtime.device)
        with self.runtime.iteration():
            self.play_and_learn(stopwatch)
        statistics = self.updater.take_means() | scheduled
        return self.collector.take_iteration(statistics, **stopwatch.seconds())

    def state_dict(self) -> State:
        optimizers = self.updater.optimizers.items()
        return {
            "collector": self.collector.state_dict(),
            "spike_limits": self.collector.checker.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in optimizers},
            "minibatches": self.updater.count,
            "warm_start": self.warm_start.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self.collector.load_state_dict(state["collector"])
        self.collector.checker.load_state_dict(state["spike_limits"])
        for name, optimizer in self.updater.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])
        self.updater.count = state["minibatches"]
        self.warm_start.load_state_dict(state["warm_start"])
