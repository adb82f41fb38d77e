"""A run's counters: its steps, its episodes and its time, carried across resumes."""

import time

from rl_runner.interfaces import State

SAVED = (
    "steps",
    "episodes",
    "seconds",
    "training_seconds",
    "startup_seconds",
    "timed_steps",
    "timed_seconds",
)


class Clock:
    """`seconds` is start-up, plus training, plus the time spent evaluating, logging and saving."""

    def __init__(self) -> None:
        self.steps = self.episodes = self.iterations = 0
        self.created = self.started = time.monotonic()
        self.training_seconds = self.startup_seconds = 0.0
        self.timed_steps, self.timed_seconds = 0, 0.0  # These leave out each first iteration.
        self.first_steps, self.first_seconds = 0, 0.0

    def count(self, steps: int, seconds: float) -> None:
        """Record one iteration.

        The first after a start or a resume also loads or compiles kernels. It counts as start-up
        until the pace of the second shows how much of it was training.
        """
        self.steps += steps
        self.iterations += 1
        if self.iterations == 1:
            self.first_steps, self.first_seconds = steps, seconds
            self.startup_seconds += time.monotonic() - self.created
            return
        if self.iterations == 2:
            trained = min(self.first_seconds, self.first_steps * seconds / steps)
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
        self.steps, self.episodes = state["steps"], state.get("episodes", 0)
        self.started -= state["seconds"]
        self.timed_steps, self.timed_seconds = state["timed_steps"], state["timed_seconds"]
        # Checkpoints of version 0.1 lack these two.
        state = {"training_seconds": self.timed_seconds, "startup_seconds": 0.0} | state
        self.training_seconds = state["training_seconds"]
        self.startup_seconds = state["startup_seconds"]
