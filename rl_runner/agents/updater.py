"""An update as one function: gradients, clipping, Adam, and then any target networks.

It reads no tensor's values, so a GPU can run many updates as one CUDA graph.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from rl_runner.agents.optimizers import Adam
from rl_runner.backends import ranks
from rl_runner.backends.guard import Guard
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.batch import Batch

Metrics = dict[str, Tensor]  # Each is one number, which is averaged over an iteration and logged.
Loss = tuple[Tensor, Metrics]
Grads = tuple[list[list[Tensor]], Metrics]  # It holds a list for each optimiser.
# For each set of metrics' names, a row for each update: its metrics, and then 1 if it was skipped.
Rows = dict[tuple[str, ...], Tensor]

GRAPH_MINIBATCHES = 64  # One call, and so one graph, takes at most this many minibatches.


class Objective(NamedTuple):
    """A loss, and the optimisers that follow its gradient, by their names in a checkpoint."""

    loss: Callable[[Batch], Loss]
    optimizers: Mapping[str, Adam]
    every: int = 1  # It is minimised at only one in so many updates.


class Learner(Protocol):
    """What an updater needs of an agent. `Driver` describes each of these."""

    policy: Any
    runtime: Runtime
    scheduled: Metrics

    def batch(self, drawn: Any) -> Batch: ...

    def should_stop(self, metrics: Metrics) -> bool | Tensor: ...

    def adapt(self, metrics: Metrics) -> None: ...

    def after_update(self) -> None: ...

    def kept_in_eval_mode(self) -> list[nn.Module]: ...


@contextmanager
def in_mode(network: nn.Module, training: bool) -> Iterator[None]:
    """Switch a network to training or eval mode for a while."""
    before = network.training
    network.train(training)
    try:
        yield
    finally:
        network.train(before)


class Updater:
    """With several `pieces` or ranks, a minibatch's gradient is the mean over its shares."""

    def __init__(
        self, agent: Learner, objectives: Mapping[str, Objective], guard: Guard, pieces: int
    ) -> None:
        self.agent, runtime = agent, agent.runtime
        self.shares_minibatches = pieces > 1 or ranks.count() > 1
        self.optimizers = {n: o for each in objectives.values() for n, o in each.optimizers.items()}
        self.steps = []
        for name, (loss, optimizers, every) in objectives.items():
            own = list(optimizers.values())
            forward, around = partial(self._loss, loss), partial(self._grads, own)
            self.steps.append(
                (runtime.accelerate(name, forward, guard, around, pieces), own, every)
            )
        self.period = math.lcm(*(objective.every for objective in objectives.values()))
        self.count = 0  # This counts the minibatches of the whole run.
        self.rows: defaultdict[tuple[str, ...], list[Tensor]] = defaultdict(list)
        self.not_skipped = torch.zeros((), device=runtime.device)
        self.update = self._update
        if ranks.count() == 1:  # A graph cannot hold the exchange between ranks.
            own_guard = Guard(agent, agent.should_stop, agent.adapt, agent.after_update)
            self.update = runtime.capture("update", self._update, guard, own_guard)

    def learn(self, minibatches: Iterable[Any]) -> None:
        """Update on each minibatch in turn, until the agent's `should_stop` says otherwise."""
        waiting, skip, is_first = iter(minibatches), None, True
        while group := list(islice(waiting, GRAPH_MINIBATCHES)):
            rows, skip, has_stopped = self.update(group, self.count % self.period, is_first, skip)
            self.count, is_first = self.count + len(group), False
            for names, table in rows.items():
                self.rows[names].append(table)
            if has_stopped:
                return

    def log(self, metrics: Metrics) -> None:
        """Add metrics that belong to no minibatch."""
        if metrics:
            row = torch.stack([*metrics.values(), self.not_skipped])
            self.rows[tuple(metrics)].append(row[None])

    def take_means(self) -> dict[str, float]:
        """Return the mean of each metric since the last call, and the number of "updates"."""
        means: dict[str, float] = {"updates": 0}
        for names, tables in self.rows.items():
            table = torch.cat(tables).double()
            counted = 1 - table[:, -1:]
            *sums, count = (torch.cat([table[:, :-1], counted], 1) * counted).sum(0).tolist()
            if not names:
                means["updates"] = round(count)
            elif count:
                means |= {name: total / count for name, total in zip(names, sums, strict=True)}
        self.rows.clear()
        return means

    def _update(
        self, minibatches: list[Any], phase: int, is_first: bool, skip: Tensor | None
    ) -> tuple[Rows, Tensor | None, bool]:
        """Return the metrics, and whether it has stopped: as a tensor of 0 or 1, and in Python.

        A stop that is a tensor is not read. The later minibatches run, and their steps are skipped.
        """
        agent, learning_rate = self.agent, self.agent.scheduled["learning_rate"]
        rows: defaultdict[tuple[str, ...], list[Tensor]] = defaultdict(list)
        for index, drawn in enumerate(minibatches):
            for compute_grads, optimizers, every in self.steps:
                if (phase + index) % every:
                    continue
                all_grads, metrics = compute_grads(drawn)
                if self.shares_minibatches:
                    all_grads, metrics = self._clip(optimizers, *ranks.mean((all_grads, metrics)))
                has_moved = index > 0 or not is_first  # Until then, a KL is only rounding.
                stop = has_moved and agent.should_stop(metrics)
                if isinstance(stop, Tensor):
                    skip = stop.float() if skip is None else skip.maximum(stop.float())
                elif stop:
                    return _stacked(rows), skip, True
                if has_moved:
                    agent.adapt(metrics)
                for optimizer, grads in zip(optimizers, all_grads, strict=True):
                    optimizer.step(grads, learning_rate, skip)
                skipped = self.not_skipped if skip is None else skip
                if metrics:
                    rows[tuple(metrics)].append(torch.stack([*metrics.values(), skipped]))
            rows[()].append((self.not_skipped if skip is None else skip)[None])
            agent.after_update()
        return _stacked(rows), skip, False

    def _loss(self, loss: Callable[[Batch], Loss], drawn: Any) -> Loss:
        return loss(self.agent.batch(drawn))

    def _grads(self, optimizers: list[Adam], forward: Callable[[Any], Loss], drawn: Any) -> Grads:
        """As in SB3, a loss runs in training mode, and acting in eval mode."""
        trained = [optimizer.trained() for optimizer in optimizers]
        parameters = [part for own in trained for part in own]
        with in_mode(self.agent.policy, training=True):
            for network in self.agent.kept_in_eval_mode():
                network.eval()
            loss, metrics = forward(drawn)
            if parameters and loss.requires_grad:
                grads = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
            else:
                grads = map(torch.zeros_like, parameters)
        all_grads = [[next(grads) for _ in own] for own in trained]
        metrics = {name: _as_number(value, loss) for name, value in metrics.items()}
        if self.shares_minibatches:  # It is their mean over the shares that must be clipped.
            return all_grads, metrics
        return self._clip(optimizers, all_grads, metrics)

    def _clip(self, optimizers: list[Adam], grads: list[list[Tensor]], metrics: Metrics) -> Grads:
        clipped = [adam.clip(own) for adam, own in zip(optimizers, grads, strict=True)]
        if len(self.optimizers) == 1:
            metrics = metrics | {"grad_norm": clipped[0][1]}
        return [own for own, _ in clipped], metrics


def _as_number(value: Tensor | float, like: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().float().mean()
    return torch.full((), float(value), device=like.device)


def _stacked(rows: Mapping[tuple[str, ...], list[Tensor]]) -> Rows:
    return {names: torch.stack(table) for names, table in rows.items()}
