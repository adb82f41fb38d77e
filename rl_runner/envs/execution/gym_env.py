"""One order at a time, as the Gymnasium environment `rl_runner/Execution-v0`."""

from typing import Any

import gymnasium
import torch
from gymnasium.spaces import unflatten

from rl_runner.envs.execution.config import ExecutionConfig
from rl_runner.envs.gym_arguments import read_arguments
from rl_runner.errors import UserError
from rl_runner.interfaces import Observation


class ExecutionEnv(gymnasium.Env[Any, Any]):
    """It takes the task's keys as arguments. `split` chooses the dates, by default `train`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012 (Gymnasium's type)

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        config = read_arguments(ExecutionConfig, render_mode, {"split": "train"} | settings)
        self.batch = config.build(1, training=False)
        spec = self.batch.spec
        self.observation_space, self.action_space = spec.observation_space, spec.action_space
        self.render_mode, self.ended = render_mode, False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.ended = False
        return self._show(self.batch.reset(int(self.np_random.integers(2**32))))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise UserError(f"The action must be 0 to 4 quarters of the order, not {action!r}.")
        step = self.batch.step(torch.tensor([int(action)]))
        observation, info = self._show(step.final_observation)
        self.ended = bool(step.terminated)
        if self.ended:
            info |= {name: float(step.metrics[name]) for name in ("pa_bps", "fill_rate")}
        return observation, float(step.reward), self.ended, False, info

    def render(self) -> Any:
        draw = self.batch.render_ending if self.ended else self.batch.render
        return draw() if self.render_mode else None

    def _show(self, seen: Observation) -> tuple[Any, dict[str, Any]]:
        assert seen.privileged is not None
        observation = unflatten(self.observation_space, seen.features[0].numpy())
        return observation, {"privileged": seen.privileged[0].numpy()}
