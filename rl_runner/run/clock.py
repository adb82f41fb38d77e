"""A run's counters: its steps and its time, carried across resumes."""

import time

from rl_runner.interfaces import State


class Clock:
    def __init__(self) -> None:
        self.steps = 0
        self.started = time.monotonic()
        self.timed_steps, self.timed_seconds = 0, 0.0
        self.first_speed: float | None = None

    def count(self, steps: int, seconds: float) -> None:
        """Record one iteration. A process's first loads or compiles kernels, so it is start-up."""
        self.steps += steps
        if self.first_speed is None:
            self.first_speed = steps / seconds
        else:
            self.timed_steps += steps
            self.timed_seconds += seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def steps_per_second(self) -> float:
        """Of collection and learning together, without start-up and evaluation."""
        return (
            self.timed_steps / self.timed_seconds if self.timed_steps else self.first_speed or 0.0
        )

    def state_dict(self) -> State:
        names = ("steps", "seconds", "timed_steps", "timed_seconds")
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: State) -> None:
        self.steps = state["steps"]
        self.started -= state["seconds"]
        self.timed_steps, self.timed_seconds = state["timed_steps"], state["timed_seconds"]
