"""A run's counters: its steps, its episodes and its time, carried across resumes."""

import time

from rl_runner.interfaces import Iteration, State

SAVED = (
    "steps",
    "episodes",
    "evaluation_steps",
    "seconds",
    "training_seconds",
    "startup_seconds",
    "timed_steps",
    "timed_seconds",
    "glitches",
)


class Clock:
    """`seconds` is start-up, plus training, plus the time spent evaluating, logging and saving."""

    def __init__(self) -> None:
        self.steps = self.episodes = self.evaluation_steps = self.iterations = 0
        self.created = self.started = time.monotonic()
        self.training_seconds = self.startup_seconds = 0.0
        self.timed_steps, self.timed_seconds = 0, 0.0  # These leave out each first iteration.
        self.first_steps, self.first_seconds = 0, 0.0
        self.glitches = {"invalid_steps": 0, "spikes": 0}

    def count(self, iteration: Iteration, seconds: float) -> None:
        """Record one iteration.

        The first after a start or a resume also loads or compiles kernels. It counts as start-up
        until the pace of the second shows how much of it was training.
        """
        self.steps += (steps := iteration.steps)
        for name in self.glitches:
            self.glitches[name] += int(iteration.measures.get(f"rollout/{name}", 0))
        self.iterations += 1
        if self.iterations == 1:
            self.first_steps, self.first_seconds = steps, seconds
            self.startup_seconds += time.monotonic() - self.created
            return
        if self.iterations == 2:
            trained = min(self.first_seconds, self.first_steps * seconds / max(steps, 1))
            self.startup_seconds -= trained
            self.training_seconds += trained
        self.training_seconds += seconds
        self.timed_steps += steps
        self.timed_seconds += seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def steps_per_second(self) -> float:
        """The speed of collection and learning together, without start-up and evaluation."""
        if self.timed_steps:
            return self.timed_steps / self.timed_seconds
        return self.first_steps / self.first_seconds if self.first_steps else 0.0

    def state_dict(self) -> State:
        return {name: getattr(self, name) for name in SAVED}

    def load_state_dict(self, state: State) -> None:
        self.started -= state["seconds"]
        vars(self).update({name: state[name] for name in SAVED if name != "seconds"})
