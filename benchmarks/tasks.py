"""Tasks, wrappers and opponents that only the benchmarks use."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformReward

import rl_runner

ROWS, COLUMNS = 6, 7
LINES = [
    [(row + i * down, column + i * right) for i in range(4)]
    for row in range(ROWS)
    for column in range(COLUMNS)
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
    if row + 3 * down < ROWS and 0 <= column + 3 * right < COLUMNS
]
LINE_ROWS, LINE_COLUMNS = np.moveaxis(LINES, -1, 0)


class ScaledReward(TransformReward):
    def __init__(self, env: gymnasium.Env[Any, Any], factor: float) -> None:
        super().__init__(env, lambda reward: factor * float(reward))


class PointMasses:
    """A fast stand-in for a locomotion task, in rsl_rl's interface.

    A point mass must stay at the origin against a hidden, steady push. The actor sees only its
    position, and the critic also its velocity and the push. A return is at most 100.
    """

    num_actions, max_episode_length, device = 2, 100, "cpu"

    def __init__(self, num_envs: int) -> None:
        self.num_envs, self.cfg = num_envs, {}
        self.reset()

    def reset(self) -> None:
        self.states = 2 * torch.rand(self.num_envs, 6) - 1
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)

    def get_observations(self) -> Any:
        from tensordict import TensorDict

        groups = {"policy": self.states[:, :2].clone(), "critic": self.states.clone()}
        return TensorDict(groups, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        position, velocity, push = self.states.chunk(3, dim=1)
        velocity = velocity + 0.1 * (2 * actions + push)
        position = position + 0.1 * velocity
        reward = (-4 * position.square().sum(1)).exp() - 0.01 * actions.square().sum(1)
        ages = self.episode_length_buf + 1
        timed_out = ages >= self.max_episode_length
        done = timed_out | (position.norm(dim=1) > 4)
        fresh = 2 * torch.rand(self.num_envs, 6) - 1
        self.states = fresh.where(done[:, None], torch.cat([position, velocity, push], dim=1))
        self.episode_length_buf = ages * ~done
        return self.get_observations(), reward, done, {"time_outs": timed_out}


class Noise(gymnasium.Env[Any, Any]):
    """It fills a replay buffer quickly: an observation takes 40 kB, and no two are alike."""

    observation_space, action_space = Box(0, 1, (10_000,)), Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.np_random.random(10_000, np.float32), {}

    def step(self, action: Any) -> Any:
        return self.np_random.random(10_000, np.float32), 0.0, False, False, {}


def tactical_move(observation: dict[str, np.ndarray], random: np.random.Generator) -> int:
    """In Connect Four, take a win, or else block a loss, or else play any legal column."""
    board, legal = observation["observation"], np.flatnonzero(observation["action_mask"])
    landing = ROWS - 1 - board.sum((0, 2))
    for side in (0, 1):  # The first plane holds the mover's own pieces.
        completing = []
        for column in legal:
            pieces = board[..., side].copy()
            pieces[landing[column], column] = 1
            if pieces[LINE_ROWS, LINE_COLUMNS].all(1).any():
                completing.append(column)
        if completing:
            return int(random.choice(completing))
    return int(random.choice(legal))


def win_rate_against_tactical(run: str, games: int) -> float:
    """The policy moves first in every other game."""
    from pettingzoo.classic import connect_four_v3  # It needs an extra.

    policy, random = rl_runner.load_policy(run), np.random.default_rng(1)
    env, wins = connect_four_v3.env(), 0
    for game in range(games):
        env.reset()
        seat = env.possible_agents[game % 2]
        while not any(env.terminations.values()):
            seen = env.observe(env.agent_selection)
            is_ours = env.agent_selection == seat
            env.step(policy.predict(seen)[0] if is_ours else tactical_move(seen, random))
        wins += env.rewards[seat] == 1
    return wins / games


def last_return(run: str, episodes: int) -> float:
    last = f"{run}/checkpoints/last.safetensors"
    return rl_runner.evaluate(last, episodes=episodes, threads=1)["return_mean"]
