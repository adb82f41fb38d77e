"""One game as the Gymnasium environment `rl_runner/Trictrac-v0`."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from rl_runner.envs.gym_arguments import read_arguments
from rl_runner.envs.trictrac.batch import TrictracBatch
from rl_runner.envs.trictrac.players import PLAYERS
from rl_runner.envs.trictrac.settings import TrictracSettings
from rl_runner.errors import UserError, suggest
from rl_runner.interfaces import Observation, Opponent

Player = Callable[[np.ndarray, np.ndarray], int]  # It maps an observation and a mask to an action.


class FunctionOpponent(Opponent):
    def __init__(self, play: Player) -> None:
        self.play = play

    def __call__(self, observation: Observation, envs: Tensor, first: Tensor) -> Tensor:
        return _as_batch(self.play(*_as_arrays(observation)))


class TrictracEnv(gymnasium.Env[np.ndarray, int]):
    """It takes the fields of `TrictracSettings`, but `opponent` may also be a function."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012 (Gymnasium's type)

    def __init__(
        self, render_mode: str | None = None, opponent: str | Player = "mix", **settings: Any
    ) -> None:
        if not callable(opponent) and opponent not in PLAYERS:
            raise UserError(
                f"opponent must be one of {', '.join(PLAYERS)}, or a function from an observation "
                f"and a mask to an action, not {opponent!r}.{suggest(str(opponent), PLAYERS)}"
            )
        named = settings | {"opponent": "" if callable(opponent) else opponent}
        self.batch = TrictracBatch(read_arguments(TrictracSettings, render_mode, named), 1)
        if callable(opponent):
            self.batch.opponent = FunctionOpponent(opponent)
        self.observation_space = self.batch.spec.observation_space
        self.action_space = self.batch.spec.action_space
        self.render_mode = render_mode
        self.ended = True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.ended = False
        features, self.mask = _as_arrays(self.batch.reset(int(self.np_random.integers(2**63))))
        return features, {"action_mask": self.mask.astype(np.int8)}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self.ended:
            raise UserError("No game is in play: call reset() first.")
        step = self.batch.step_without_dealing(_as_batch(action))
        features, self.mask = _as_arrays(step.observation)
        info: dict[str, Any] = {"action_mask": self.mask.astype(np.int8)}
        self.ended = bool(step.terminated | step.truncated)
        if self.ended:
            info["is_success"] = bool(step.metrics["win_rate"])
            info["hole_difference"] = int(step.metrics["hole_difference"])
        return features, float(step.reward), bool(step.terminated), bool(step.truncated), info

    def action_masks(self) -> np.ndarray:
        return self.mask.copy()

    def render(self) -> Any:
        return self.batch.render() if self.render_mode else None


def _as_arrays(seen: Observation) -> tuple[np.ndarray, np.ndarray]:
    assert seen.mask is not None
    return seen.features[0].numpy(), seen.mask[0].numpy()


def _as_batch(action: Any) -> Tensor:
    if np.size(action) != 1 or np.asarray(action).dtype.kind not in "iu":
        raise UserError(f"An action must be one whole number, not {action!r}.")
    return torch.tensor([np.asarray(action).item()])
