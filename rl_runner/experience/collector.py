"""Plays a batched task for an agent. Episodes and recurrent states carry on across rollouts.

Playing reads no tensor's values, so a GPU never waits for Python. `review` then reads what it
needs, once for all the steps.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from rl_runner.backends import ranks
from rl_runner.backends.guard import Guard
from rl_runner.backends.nested import map_leaves
from rl_runner.backends.runtime import Runtime
from rl_runner.experience import batch
from rl_runner.experience.batch import EXTRA, NEXT, Columns, observation_columns
from rl_runner.experience.checks import StepChecker, finite_rows, without_invalid
from rl_runner.experience.episode_stats import EpisodeStats, joined_episodes, outcome_columns
from rl_runner.experience.packing import Packer
from rl_runner.experience.transfer import to_device
from rl_runner.experience.variation import Variation
from rl_runner.interfaces import BatchedEnv, Iteration, Observation, State, Step


class Decision(NamedTuple):
    """What an agent's `act` returns for N envs."""

    action: Tensor  # [N, ...] is in the task's own units.
    state: Tensor  # [N, S] is the recurrent state for the next step.
    extras: Mapping[str, Tensor]  # Each [N, ...] is stored beside the step, to learn from.


class Playing(NamedTuple):
    """The arguments of the next `act`."""

    observation: Observation
    state: Tensor
    first: Tensor


Act = Callable[[Observation, Tensor, Tensor], Decision]
Player = Callable[[Playing, int], tuple[Playing, Columns]]  # It plays that many steps.


def act_safely(
    act: Act, observation: Observation, state: Tensor, first: Tensor
) -> tuple[Decision, Tensor, Tensor]:
    """Keep NaNs from the network and from the task.

    Also return whether each env's observation, and then its action, was finite, as [N].
    """
    observation, is_valid = without_invalid(observation)
    action, state, extras = act(observation, state, first)
    has_action = finite_rows(action)
    if action.is_floating_point():
        action = action.where(has_action.view(-1, *[1] * (action.dim() - 1)), 0.0)
    return Decision(action, state, dict(extras)), is_valid, has_action


def lasting_steps(env: BatchedEnv, guard: Guard) -> Callable[[Tensor], Step]:
    """Return the task's `step`, with copies of the results if a user's code may overwrite them."""

    def copied(action: Tensor) -> Step:
        step = env.step(action)
        return map_leaves(step._replace(metrics=dict(step.metrics)), Tensor.clone)

    return copied if guard.has_user_code else env.step


class Collector:
    """Observations go to the runtime's device, and actions to the task's."""

    def __init__(self, env: BatchedEnv, runtime: Runtime, state_size: int) -> None:
        self.env, self.runtime, self.device = env, runtime, runtime.device
        self.packer = Packer(env.spec.observation_space)
        self.playing = Playing(
            to_device(map_leaves(env.reset(runtime.seed), Tensor.clone), self.device),
            torch.zeros(env.num_envs, state_size, device=self.device),
            torch.ones(env.num_envs, dtype=torch.bool, device=self.device),
        )
        self.task_guard = Guard(env, env.step)
        self.episodes = EpisodeStats(env.num_envs, env.spec.agents, self.device)
        self.checker = StepChecker(self.packer, self.device, runtime.warn_once)
        self.variation = Variation(env.spec.action_space, self.device)

    @property
    def observation(self) -> Observation:
        """The observation that awaits an action, in the envs where it is finite."""
        observation = self.playing.observation
        return observation.at(without_invalid(observation)[1])

    def player(self, act: Act, guard: Guard | None = None) -> Player:
        """Given the guard of `act`, the player uses the runtime's fast paths."""
        if guard is None:
            return partial(self._play, partial(act_safely, act))
        play = partial(self._play, self.runtime.accelerate("act", partial(act_safely, act), guard))
        if self.env.capturable and self.env.device.type == self.device.type:
            return self.runtime.capture("rollout", play, guard, self.task_guard)
        return play

    @torch.no_grad()
    def play(self, player: Player, count: int) -> Columns:
        """Take `count` steps in every env, and return them as columns[count, N, ...]."""
        self.playing, steps = player(self.playing, count)
        return steps

    def review(self, steps: Columns) -> Columns:
        """Tally the episodes in some steps from `play`, and make the steps fit to learn from.

        Where some must not be learnt from, the result has the column "idle", which marks them.
        Its column "invalid" then marks those among them that were real steps, but held a NaN.
        """
        steps = {name: column.to(self.device) for name, column in steps.items()}
        self.episodes.add(steps)
        action = steps.pop("action")
        steps = self.checker.clean(steps)
        self.variation.measure(steps, action)
        return steps

    def take_iteration(self, statistics: dict[str, float], **seconds: float) -> Iteration:
        """Report on the steps that all ranks have reviewed since the last call."""
        own = self.checker.take_counts(), self.episodes.take()
        counts, episodes = zip(*ranks.exchange(own), strict=True)
        total = sum(counts[1:], counts[0])
        rollout = {
            name: total[name] for name in ("invalid_steps", "spikes")
        } | self.variation.take()
        measures = {f"time/{phase}_seconds": value for phase, value in seconds.items()}
        measures |= {f"rollout/{name}": value for name, value in rollout.items()}
        return Iteration(total["steps"], joined_episodes(episodes), statistics, measures=measures)

    def true_parts(self, steps: Columns) -> tuple[Observation, Tensor, Tensor | None]:
        """From reviewed steps, return the observations[B] of those that may be learnt from.

        Also return terminated[T, N], and which steps[T, N] those are, unless all are.
        """
        observation = batch.observation_in(steps).map(lambda part: part.flatten(0, 1))
        terminated, counted = steps["terminated"], None
        if "idle" in steps:
            counted = ~steps["idle"]
            observation, terminated = observation.at(counted.flatten()), terminated & counted
        observation = observation._replace(features=self.packer.unpack(observation.features))
        return observation, terminated, counted

    def _play(
        self, act: Callable[..., tuple[Decision, Tensor, Tensor]], playing: Playing, count: int
    ) -> tuple[Playing, Columns]:
        rows, step_of = [], lasting_steps(self.env, self.task_guard)
        for _ in range(count):
            decision, is_valid, has_action = act(*playing)
            action, state, extras = map_leaves(decision, Tensor.clone)  # A trace reuses its own.
            step = step_of(action.to(self.env.device))
            row = outcome_columns(step) | {EXTRA + name: v for name, v in extras.items()}
            row |= observation_columns(self._packed(playing.observation))
            row |= observation_columns(self._packed(step.final_observation), NEXT)
            row |= {"first": playing.first, "state": playing.state, NEXT + "state": state}
            rows.append(row | {"action": action, "has_action": has_action.clone()})

            goes_on = finite_rows(step.reward) > (step.terminated | step.truncated)
            observation, goes_on = to_device((step.observation, goes_on), self.device)
            playing = Playing(observation, state, ~(goes_on & is_valid))
        return playing, batch.joined(rows, torch.stack)

    def _packed(self, observation: Observation) -> Observation:
        if not self.packer.is_needed:
            return observation
        return observation._replace(features=self.packer.pack(observation.features))

    def state_dict(self) -> State:
        """The episodes in play. It is empty if the task cannot be saved, so they must restart."""
        simulator = self.env.state_dict()
        if not simulator:
            return {}
        return self.playing._asdict() | {
            "observation": self.playing.observation._asdict(),
            "simulator": simulator,
            "episodes": self.episodes.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        if state:
            self.env.load_state_dict(state["simulator"])
            playing = Playing(Observation(**state["observation"]), state["state"], state["first"])
            self.playing = map_leaves(playing, lambda part: part.to(self.device, copy=True))
            self.episodes.load_state_dict(state["episodes"])
