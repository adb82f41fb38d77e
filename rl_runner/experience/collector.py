"""Plays a batched environment for an agent. Episodes and recurrent state carry across rollouts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rl_runner.experience.checks import check_finite, check_observation, check_step, check_steps
from rl_runner.experience.episode_stats import EpisodeStats
from rl_runner.experience.nested import map_leaves, stack_leaves
from rl_runner.experience.rollout import Rollout
from rl_runner.experience.transfer import to_device
from rl_runner.interfaces import BatchedEnv, Episodes, Observation, State, Step


class Decision(NamedTuple):
    action: Tensor  # [N, ...] in the task's units
    state: Tensor  # [N, S]
    notes: dict[str, Tensor]  # each [N, ...], kept in the rollout


Decide = Callable[[Observation, Tensor, Tensor], Decision]  # (observation, state, first)


class Collector:
    """A task on a GPU is checked and tallied only in `take_episodes`, so nothing waits for it."""

    def __init__(self, env: BatchedEnv, seed: int, state_size: int, device: torch.device) -> None:
        self.env, self.device = env, device
        observation = env.reset(seed)
        self.on_host = env.device.type == "cpu"
        if self.on_host:
            check_observation(observation)
        self.observation = to_device(observation, device).map(Tensor.clone)
        self.first = torch.ones(env.num_envs, dtype=torch.bool, device=device)
        self.state = torch.zeros(env.num_envs, state_size, device=device)
        self.tally = EpisodeStats(env.num_envs, env.spec.agents)
        self.unreviewed: list[tuple[Tensor, Step]] = []  # actions and steps, each [T, N, ...]

    def advance(self, action: Tensor) -> Step:
        """Take one step, for an agent that keeps its own experience."""
        step = self._step(action)
        if not self.on_host:
            self.unreviewed.append(stack_leaves([(action, step)]))
        self.observation, self.first = self._following(step)
        return step

    @torch.no_grad()
    def collect(self, decide: Decide, n_steps: int) -> Rollout:
        observation, state, first, played = self.observation, self.state, self.first, []
        for _ in range(n_steps):
            decision = decide(observation, state, first)
            step = self._step(decision.action)
            (observation, first), state = self._following(step), decision.state
            tallied: dict[str, Any] = {"metrics": {}, "partial": None} if self.on_host else {}
            played.append((decision, step._replace(observation=observation, **tallied)))
        decisions, steps = map_leaves(stack_leaves(played), lambda part: part.to(self.device))
        return self.complete(decisions, steps, reviewed=self.on_host)

    def complete(self, decisions: Decision, steps: Step, reviewed: bool) -> Rollout:
        """Make a rollout of stacked steps. What carries on changes in place, for a CUDA graph."""
        if not reviewed:
            self.unreviewed.append((decisions.action, steps))
        after = [*steps.observation, decisions.state, steps.terminated | steps.truncated]
        joined: list[Any] = []
        for kept, later in zip([*self.observation, self.state, self.first], after, strict=True):
            joined.append(None if kept is None or later is None else torch.cat([kept[None], later]))
            if kept is not None:
                kept.copy_(joined[-1][-1])
        *observation, state, first = joined
        return Rollout(
            Observation(*observation).at(slice(-1)),
            first[:-1],
            state,
            *(steps.reward, steps.terminated, steps.truncated, steps.final_observation),
            decisions.notes,
        )

    def take_episodes(self) -> Episodes:
        """Those that have ended since the last call."""
        while self.unreviewed:
            actions, steps = self.unreviewed.pop(0)
            check_steps(actions, steps)
            self.tally.add_stacked(steps)
        return self.tally.take()

    def state_dict(self) -> State:
        """The episodes in play. Empty if the task cannot be saved, for they must then restart."""
        simulator = self.env.state_dict()
        if not simulator:
            return {}
        return {
            "simulator": simulator,
            "observation": self.observation._asdict(),
            "first": self.first,
            "state": self.state,
            "tally": self.tally.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        if state:
            self.env.load_state_dict(state["simulator"])
            playing = Observation(**state["observation"]), state["first"], state["state"]
            self.observation, self.first, self.state = map_leaves(
                playing, lambda part: part.to(self.device, copy=True)
            )
            self.tally.load_state_dict(state["tally"])

    def _step(self, action: Tensor) -> Step:
        if not self.on_host:
            return self.env.step(action)
        check_finite("action", action := action.cpu())
        step = self.env.step(action)
        check_step(step)
        self.tally.add(step)
        return step

    def _following(self, step: Step) -> tuple[Observation, Tensor]:
        return to_device((step.observation, step.terminated | step.truncated), self.device)
