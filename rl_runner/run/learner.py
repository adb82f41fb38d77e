"""The part of a run that learns. With several ranks, each holds one."""

from contextlib import ExitStack

import torch

from rl_runner.backends import machine, ranks
from rl_runner.interfaces import BatchedEnv, Iteration, State, Stateful
from rl_runner.run.build import build_learner
from rl_runner.run.config import RunConfig
from rl_runner.run.curriculum import Curriculum
from rl_runner.run.randomness import Stream, TorchGenerators, derive_seed
from rl_runner.run.task_changes import ChangedEnv


class Learner:
    def __init__(self, config: RunConfig, cleanup: ExitStack, from_step: int | None) -> None:
        """`from_step` is None for a new run."""
        self.config, self.from_step = config, from_step or 0
        self.curriculum = Curriculum(config.curriculum)
        self.env, self.agent, self.runtime = build_learner(
            config, machine.choose_device(config.device), cleanup, from_step, self._adjust
        )
        cleanup.callback(self.changes.close)
        self.parts: dict[str, Stateful] = {
            "task_changes": self.changes,
            "policy": self.agent.policy,
            "agent": self.agent,
            "runtime": self.runtime,
            "generators": TorchGenerators(self.runtime.device),
            **self.env.lasting_parts(),
        }
        if ranks.index():  # They began with the same weights, and must now explore differently.
            self._seed_afresh()

    def _adjust(self, env: BatchedEnv) -> None:
        self.changes = ChangedEnv(env, self.curriculum.schedules)
        self.curriculum.begin(self.changes, self.from_step)

    def iterate(self, steps: int) -> Iteration:
        """Collect and learn once, in a run that has taken `steps` so far."""
        self.curriculum.advance(steps)
        self.env.before_iteration(steps)
        return self.agent.iterate(progress=steps / self.config.steps)

    def state_dict(self) -> State:
        state = {name: part.state_dict() for name, part in self.parts.items()}
        if "replay" in state["agent"] and not self.config.checkpoint.replay:
            state["agent"]["replay"] = None
        return state

    def take_state(self, state: State) -> None:
        """Each part is taken out of `state`, which frees the file that it is mapped to."""
        if state["generators"] is None:  # The number of ranks has changed.
            self._seed_afresh()
            state["generators"] = self.parts["generators"].state_dict()
        for name, part in self.parts.items():
            if name in state:  # A task may have gained a lasting part.
                part.load_state_dict(state.pop(name))
        self.changes.undo_ended()
        self.curriculum.values.clear()  # A saved task holds those of the iteration before.

    def _seed_afresh(self) -> None:
        part = 1 + self.from_step
        torch.manual_seed(derive_seed(self.config.seed, Stream.AGENT, part, ranks.index()))
