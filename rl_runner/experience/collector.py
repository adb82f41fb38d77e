"""Plays a batched task for an agent. Episodes and recurrent states carry on across rollouts."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from rl_runner.backends.nested import map_leaves
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.checks import check_finite, check_observation, check_step
from rl_runner.experience.episode_stats import EpisodeStats
from rl_runner.experience.rollout import Rollout
from rl_runner.experience.store import Store
from rl_runner.experience.transfer import to_device
from rl_runner.interfaces import BatchedEnv, Observation, State, Step


class Decision(NamedTuple):
    """What an agent's `act` returns for N envs."""

    action: Tensor  # [N, ...] is in the task's own units.
    state: Tensor  # [N, S] is the recurrent state for the next step.
    extras: Mapping[str, Tensor]  # Each [N, ...] is stored beside the step, to learn from.


Act = Callable[[Observation, Tensor, Tensor], Decision]  # It takes (observation, state, first).


class Collector:
    """Observations go to the runtime's device, and actions to the task's."""

    def __init__(self, env: BatchedEnv, runtime: Runtime, state_size: int) -> None:
        self.env, self.device = env, runtime.device
        self.step_env = env.step
        if env.capturable:
            self.step_env = runtime.accelerate("task", env.step, owner=env, pure=False)
        observation = env.reset(runtime.seed)
        check_observation(observation)
        self.observation = to_device(observation, self.device)
        self.first = torch.ones(env.num_envs, dtype=torch.bool, device=self.device)
        self.state = torch.zeros(env.num_envs, state_size, device=self.device)
        self.episodes = EpisodeStats(env.num_envs, env.spec.agents)
        self.idle: Tensor | None = None  # [N] marks the envs that only reset in the last step.
        self.unfiltered: Store | None = None  # It holds a rollout that still has its idle steps.

    def advance(self, action: Tensor) -> Step:
        """Take one step in every env."""
        # A task may keep its action, and an accelerated `act` will overwrite the original.
        action = action.to(self.env.device, copy=True)
        check_finite("action", action)
        step = self.step_env(action)
        check_step(step)
        self.episodes.add(step)
        following = step.observation, step.terminated | step.truncated, step.idle
        self.observation, self.first, self.idle = to_device(following, self.device)
        return step

    def without_idle(self, values: Tensor) -> Tensor:
        """Return the rows of values[N, ...] whose envs truly acted in the last step."""
        return values if self.idle is None else values[~self.idle]

    @torch.no_grad()
    def collect(self, act: Act, store: Store, n_steps: int) -> int:
        """Add `n_steps` rows to a store, and return the steps taken, apart from idle ones.

        A replay keeps idle steps, and never draws them. A rollout, which must be empty, gets none.
        """
        if not self.env.has_idle_steps:
            self._play(act, store, n_steps)
            return n_steps * self.env.num_envs
        if isinstance(store, Rollout):
            return self._fill(act, store)
        idle = self._play(act, store, n_steps)
        return n_steps * self.env.num_envs - int(idle.sum())

    def _fill(self, act: Act, rollout: Rollout) -> int:
        """Play until every env has a whole rollout of true steps. Any surplus is not learnt from.

        That way, no algorithm's targets, sequences or statistics need to know of idle steps.
        """
        rows, num_envs = rollout.rows, rollout.num_envs
        store = self.unfiltered = self.unfiltered or Store(2 * rows + 1, num_envs, self.device)
        store.packer = rollout.packer
        store.restart()
        idle = self._play(act, store, rows)
        while missing := rows - store.added + int(idle.max()):
            idle += self._play(act, store, missing)
        rollout.take_true_steps(store)
        return store.added * num_envs - int(idle.sum())

    def _play(self, act: Act, store: Store, n_steps: int) -> Tensor:
        """Return idle[N], the number of idle steps that each env took."""
        idle = torch.zeros_like(self.first, dtype=torch.int64)
        self._show(store)
        for _ in range(n_steps):
            action, self.state, extras = act(self.observation, self.state, self.first)
            step = self.advance(action)
            outcome = {f"extra.{name}": values for name, values in extras.items()}
            outcome["reward"], outcome["terminated"] = step.reward, step.terminated
            outcome["truncated"] = step.truncated
            if self.idle is not None:
                outcome["idle"] = self.idle
                idle += self.idle
            store.advance(outcome, step.final_observation)
            self._show(store)
        return idle

    def _show(self, store: Store) -> None:
        store.write(store.pack(self.observation) | {"first": self.first, "state": self.state})

    def state_dict(self) -> State:
        """The episodes in play. It is empty if the task cannot be saved, so they must restart."""
        simulator = self.env.state_dict()
        if not simulator:
            return {}
        return {
            "simulator": simulator,
            "observation": self.observation._asdict(),
            "first": self.first,
            "state": self.state,
            "episodes": self.episodes.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        if state:
            self.env.load_state_dict(state["simulator"])
            playing = Observation(**state["observation"]), state["first"], state["state"]
            self.observation, self.first, self.state = map_leaves(
                playing, lambda part: part.to(self.device, copy=True)
            )
            self.episodes.load_state_dict(state["episodes"])
