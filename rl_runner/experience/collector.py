"""Plays a batched environment for an agent. Episodes and recurrent state carry across rollouts."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rl_runner.experience.checks import check_finite, check_observation, check_step
from rl_runner.experience.rollout import Rollout
from rl_runner.experience.tally import Tally
from rl_runner.interfaces import BatchedEnv, Episodes, Observation, State, Step


class Decision(NamedTuple):
    action: Tensor  # [N, ...] in the task's units
    state: Tensor  # [N, S]
    notes: dict[str, Tensor]  # each [N, ...], kept in the rollout


Decide = Callable[[Observation, Tensor, Tensor], Decision]  # (observation, state, first)


class Collector:
    def __init__(self, env: BatchedEnv, seed: int, state_size: int, device: torch.device) -> None:
        self.env = env
        self.device = device
        observation = env.reset(seed)
        check_observation(observation)
        self.observation = observation.map(self._to_device)
        self.first = torch.ones(env.num_envs, dtype=torch.bool, device=device)
        self.state = torch.zeros(env.num_envs, state_size, device=device)
        self.tally = Tally(env.num_envs, env.spec.agents)

    def advance(self, action: Tensor) -> Step:
        """Take one checked and tallied step."""
        check_finite("action", action)
        step = self.env.step(action)
        check_step(step)
        self.tally.add(step)
        self.observation = step.observation.map(self._to_device)
        self.first = self._to_device(step.terminated | step.truncated)
        return step

    @torch.no_grad()
    def collect(self, decide: Decide, n_steps: int) -> Rollout:
        observations, firsts, states, notes, steps = [], [], [self.state], [], []
        for _ in range(n_steps):
            observations.append(self.observation)
            firsts.append(self.first)
            action, self.state, noted = decide(self.observation, self.state, self.first)
            steps.append(self.advance(action))
            states.append(self.state)
            notes.append(noted)

        def stack(values: list[Tensor]) -> Tensor:
            return self._to_device(torch.stack(values))

        return Rollout(
            observation=Observation.stack(observations),
            first=stack(firsts),
            state=stack(states),
            reward=stack([step.reward for step in steps]),
            terminated=stack([step.terminated for step in steps]),
            truncated=stack([step.truncated for step in steps]),
            successor=Observation.stack([s.final_observation for s in steps]).map(self._to_device),
            notes={name: stack([noted[name] for noted in notes]) for name in notes[0]},
        )

    def take_episodes(self) -> Episodes:
        """Those that have ended since the last call."""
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
            self.observation = Observation(**state["observation"]).map(self._to_device)
            self.first, self.state = map(self._to_device, (state["first"], state["state"]))
            self.tally.load_state_dict(state["tally"])

    def _to_device(self, values: Tensor) -> Tensor:
        return values.to(self.device)
