"""One cell as a PettingZoo parallel environment: `rl_runner.envs.spectrum.parallel_env()`."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space
from pettingzoo import ParallelEnv

from rl_runner.envs.gym_arguments import read_arguments
from rl_runner.envs.spectrum.batch import METRICS, SpectrumBatch
from rl_runner.envs.spectrum.radio import AGENTS
from rl_runner.envs.spectrum.settings import SpectrumSettings
from rl_runner.errors import UserError
from rl_runner.interfaces import Observation

ByAgent = dict[str, Any]


class SpectrumEnv(ParallelEnv):
    """It takes the fields of `SpectrumSettings` as arguments."""

    metadata = {"name": "spectrum_v0", "render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012 (PettingZoo's type)

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.cell = SpectrumBatch(read_arguments(SpectrumSettings, render_mode, settings), 1)
        self.render_mode = render_mode
        self.possible_agents = list(AGENTS)
        self.agents: list[str] = []
        self.seeds = np.random.default_rng()

    def observation_space(self, agent: str) -> Space[Any]:
        return self.cell.spec.observation_space[agent]  # type: ignore[index]

    def action_space(self, agent: str) -> Space[Any]:
        return self.cell.spec.action_space[agent]  # type: ignore[index]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self.seeds = np.random.default_rng(seed)
        self.agents = list(AGENTS)
        observation = self.cell.reset(int(self.seeds.integers(2**32)))
        return _views(observation), {agent: {} for agent in AGENTS}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        for agent in AGENTS:
            action = actions.get(agent)
            if np.shape(action) != (3,) or not np.isfinite(np.array(action, float)).all():  # type: ignore[arg-type]
                raise UserError(f"The action of {agent} must be three finite numbers: {action!r}.")
        step = self.cell.step(torch.tensor(np.hstack([actions[a] for a in AGENTS])).float())
        if timed_out := bool(step.truncated):
            self.agents = []
        metrics = dict(zip(METRICS, self.cell.last_metrics[:, 0].tolist(), strict=True))
        metrics["lambda"] = metrics.pop("lambda_mean")
        held, power = (part[0] for part in self.cell.granted)
        infos = {
            agent: metrics | {"subcarriers": int(held[group].sum()), "power": float(power[group])}
            for group, agent in enumerate(AGENTS)
        }
        rewards = dict(zip(AGENTS, step.reward[0].tolist(), strict=True))
        terminated, truncated = dict.fromkeys(AGENTS, False), dict.fromkeys(AGENTS, timed_out)
        return _views(step.final_observation), rewards, terminated, truncated, infos

    def render(self) -> np.ndarray | None:
        return self.cell.render() if self.render_mode else None


def _views(observation: Observation) -> ByAgent:
    return dict(zip(AGENTS, observation.features.numpy().reshape(2, -1), strict=True))
