"""The step counters that simulators made for rsl_rl keep as attributes."""

from typing import Any

import torch
from torch import Tensor

from rl_runner.adapters.wrappers import layers
from rl_runner.errors import UserError
from rl_runner.interfaces import State


class EpisodeAges:
    """`episode_length_buf` has each episode's age, and it times out near `max_episode_length`.

    Training starts its first episodes at random ages, so that they do not all end together.
    Evaluation starts every one at 0.
    """

    def __init__(self, simulator: Any, stagger: bool | None) -> None:
        self.holder = _layer_with(simulator, "episode_length_buf", "max_episode_length")
        if stagger and self.holder is None:
            raise UserError(
                "env.stagger=true needs a simulator with episode_length_buf and "
                "max_episode_length. Leave it out."
            )
        self.staggers = stagger is not False
        self.began_late: Tensor | None = None  # [N] marks the episodes that did not begin at 0.
        self.is_finite = any(  # Its time limit is part of the task, so no value follows it.
            getattr(getattr(layer, "cfg", None), "is_finite_horizon", False)
            for layer in layers(simulator)
        )

    @property
    def longest(self) -> int:
        return int(torch.as_tensor(self.holder.max_episode_length).max())

    def begin(self, training: bool) -> None:
        """Call this after a reset of all the envs."""
        if self.holder is None:
            return
        ages = self.holder.episode_length_buf
        if self.staggers or not training:
            ages = torch.randint_like(ages, self.longest if training else 1)
            self.holder.episode_length_buf = ages
        self.began_late = ages > 0

    def cut_short(self, ended: Tensor, timed_out: Tensor) -> Tensor | None:
        """Mark the envs[N] whose time ran out early, so that their returns are not logged."""
        if (late := self.began_late) is None:
            return None
        self.began_late = late.to(ended) > ended
        return late.to(ended) & timed_out


class CurriculumClock:
    """`common_step_counter` drives a simulator's own curricula. Only training advances it."""

    def __init__(self, simulator: Any) -> None:
        self.holder = _layer_with(simulator, "common_step_counter")
        self.paused_at: int | None = None

    def begin(self, training: bool) -> None:
        if self.holder is not None:
            self.holder.common_step_counter = steps = self.state_dict()["steps"]
            self.paused_at = None if training else steps

    def state_dict(self) -> State:
        now = int(self.holder.common_step_counter)
        return {"steps": now if self.paused_at is None else self.paused_at}

    def load_state_dict(self, state: State) -> None:
        self.holder.common_step_counter, self.paused_at = state["steps"], None


def _layer_with(simulator: Any, *names: str) -> Any:
    """Return the innermost one, since a wrapper may pass on reads but not writes."""
    found = [layer for layer in layers(simulator) if all(hasattr(layer, name) for name in names)]
    return found[-1] if found else None
