"""What the on-policy and the off-policy driver share: acting, optimising and the state."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rl_runner.agents.optimizers import Adam, Optimizer
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.backends import ranks
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.collector import Collector, Decision
from rl_runner.experience.episode_stats import joined_episodes
from rl_runner.experience.store import Batch
from rl_runner.interfaces import Agent, AgentConfig, BatchedEnv, Iteration, Observation, State
from rl_runner.networks.tower import update_statistics
from rl_runner.settings import setting

Metrics = dict[str, Tensor]  # Each is one number, which is averaged over an iteration and logged.
Loss = tuple[Tensor, Metrics]
Grads = tuple[list[Tensor], Metrics]  # It holds one vector for each optimiser.

MODAL_LAYERS = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm, nn.RReLU)


class Objective(NamedTuple):
    """A loss, and the optimisers that follow its gradient, by their names in a checkpoint."""

    loss: Callable[[Batch], Loss]
    optimizers: Mapping[str, Optimizer]
    every: int = 1  # It is minimised at only one in so many of an iteration's updates.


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
    fused: bool = setting(
        True,
        "Use the fast paths that pass their checks. False runs only plain PyTorch.",
        incidental=True,
    )


class Driver(Agent):
    """An algorithm subclasses a driver, and gives `act` and `loss` in plain PyTorch.

    The runtime records those two and replays them. So a number that they read and that changes
    during the run should come from `schedule`, which makes it a tensor in `self.scheduled`.
    """

    config: Any
    policy: Any

    def __init__(
        self, config: DriverConfig, policy: Any, env: BatchedEnv, runtime: Runtime
    ) -> None:
        # Acting and learning must see the same network, so neither may use the training mode.
        self.config, self.policy, self.runtime = config, policy.eval(), runtime
        if any(isinstance(layer, MODAL_LAYERS) for layer in policy.modules()):
            runtime.warn_once("Dropout and batch norm do nothing here: networks stay in eval mode.")
        runtime.fused = config.fused
        env = env.on(runtime.device) if config.fused else env
        runtime.adopt([*policy.named_modules(), ("task.step", env)])
        self.collector = Collector(env, runtime, self.state_size())
        self.scheduled = {name: torch.zeros((), device=runtime.device) for name in self.schedule(0)}
        self.fast_act = runtime.accelerate("act", self.act, owner=self)
        self.optimizers: dict[str, Optimizer] = {}
        self.updates, pieces = [], self.pieces()
        self.shares_minibatches = pieces > 1 or ranks.count() > 1
        for name, objective in self.objectives().items():
            self.optimizers |= objective.optimizers
            function = partial(self._grads, objective)
            grads = runtime.accelerate(name, function, owner=self, pieces=pieces)
            self.updates.append((grads, list(objective.optimizers.values()), objective.every))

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

    def should_stop(self, metrics: Metrics) -> bool:
        """Whether a minibatch with these metrics should end the update, without its own step."""
        return False

    def observe(self, observation: Observation) -> None:
        """Take observations into the policy's running statistics."""
        update_statistics(self.policy, observation)

    @abstractmethod
    def play_and_learn(self, updates: "Updates") -> int:
        """Do one iteration's work, and return the number of steps that it took."""

    @abstractmethod
    def batch(self, drawn: Any) -> Batch:
        """Make a minibatch from the nested tensors that were given to `update`."""

    def iterate(self, progress: float) -> Iteration:
        scheduled = self.schedule(progress)
        for name, value in scheduled.items():
            self.scheduled[name].fill_(value)
        updates = Updates(scheduled["learning_rate"])
        with self.runtime.iteration():
            steps = self.play_and_learn(updates)
        own = steps, self.collector.episodes.take()
        all_steps, episodes = zip(*ranks.exchange(own), strict=True)
        return Iteration(sum(all_steps), joined_episodes(episodes), updates.means() | scheduled)

    def update(self, drawn: Any, updates: "Updates") -> bool:
        """Learn from one minibatch. Return False if the agent chose to stop instead."""
        for compute_grads, optimizers, every in self.updates:
            if updates.count % every:
                continue
            all_grads, metrics = compute_grads(drawn)
            if self.shares_minibatches:
                all_grads, metrics = self._clipped(optimizers, *ranks.mean((all_grads, metrics)))
            if updates.count and self.should_stop(metrics):
                return False
            for optimizer, grads in zip(optimizers, all_grads, strict=True):
                optimizer.step(grads, updates.learning_rate)
            updates.log(metrics)
        updates.count += 1
        return True

    def _grads(self, objective: Objective, drawn: Any) -> Grads:
        loss, metrics = objective.loss(self.batch(drawn))
        optimizers = list(objective.optimizers.values())
        parameters = [own for optimizer in optimizers for own in optimizer.parameters]
        grads = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
        joined = [torch.cat([next(grads).reshape(-1) for _ in o.parameters]) for o in optimizers]
        metrics = {name: torch.as_tensor(v).detach().float().mean() for name, v in metrics.items()}
        if self.shares_minibatches:  # It is their mean over the shares that must be clipped.
            return joined, metrics
        return self._clipped(optimizers, joined, metrics)

    def _clipped(self, optimizers: list[Optimizer], grads: list[Tensor], metrics: Metrics) -> Grads:
        clipped = [adam.clip(own) for adam, own in zip(optimizers, grads, strict=True)]
        if len(self.optimizers) == 1:
            metrics = metrics | {"grad_norm": clipped[0][1]}
        return [own for own, _ in clipped], metrics

    def state_dict(self) -> State:
        optimizers = {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()}
        return {"collector": self.collector.state_dict(), "optimizers": optimizers}

    def load_state_dict(self, state: State) -> None:
        self.collector.load_state_dict(state["collector"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])


class Updates:
    """One iteration's updates. Metrics stay tensors until the end, so a GPU need not wait."""

    def __init__(self, learning_rate: float) -> None:
        self.learning_rate, self.count = learning_rate, 0
        self.rows: defaultdict[tuple[str, ...], list[Tensor]] = defaultdict(list)

    def log(self, metrics: Metrics) -> None:
        if metrics:
            self.rows[tuple(metrics)].append(torch.stack(list(metrics.values())))

    def means(self) -> dict[str, float]:
        means: dict[str, float] = {}
        for names, rows in self.rows.items():
            means.update(zip(names, torch.stack(rows).mean(0).tolist(), strict=True))
        return means | {"updates": self.count}
