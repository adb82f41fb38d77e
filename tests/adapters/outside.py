"""Making, stepping and scoring the tasks of odd_tasks.py."""

from contextlib import closing

import torch

from rl_runner.adapters.gym_task import GymConfig
from rl_runner.experience.batch import joined
from rl_runner.experience.episode_stats import EpisodeStats, outcome_columns
from rl_runner.interfaces import Policy
from rl_runner.run.config import EvalConfig
from rl_runner.run.evaluation import episodes
from rl_runner.run.randomness import Stream
from tests.adapters import odd_tasks
from tests.helpers import SMALL_PPO

HERE = odd_tasks.__name__
ATARI = "stable_baselines3.common.atari_wrappers"
RECORDER = "gymnasium.wrappers.RecordEpisodeStatistics"
PPO = f"algo=ppo {SMALL_PPO} steps=256 eval.episodes=4 eval.every=0"


def task(name, mode=None, **settings):
    kwargs = settings.pop("kwargs", {}) | ({"mode": mode} if mode else {})
    return GymConfig(id=f"{HERE}:{name}-v0", kwargs=kwargs, num_envs=4, **settings)


def odd(name, mode="plain"):
    return f"env=gym env.id={HERE}:{name}-v0 +env.kwargs.mode={mode}"


class Idle(Policy):
    state_size = 0

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def act(self, observation, state, first, deterministic):
        return torch.zeros(len(first), dtype=torch.long), state


def evaluate(config, seed=1, **settings):
    settings = EvalConfig(**{"episodes": 8} | settings)
    with closing(episodes.evaluation_env(config, settings)) as env:
        return episodes.evaluate(Idle(), env, settings, seed, Stream.SCORING)


def collect(config, steps=24, seed=0):
    """Return the episodes of a few training steps, their metrics, and the task's notes."""
    with closing(config.build(config.num_envs, training=True)) as env:
        env.reset(seed)
        stats = EpisodeStats(env.num_envs)
        action = torch.zeros(env.num_envs, *env.spec.action_space.shape)
        stats.add(joined([outcome_columns(env.step(action)) for _ in range(steps)], torch.stack))
        played = stats.take()
        return played, episodes.task_metrics(env, played), " ".join([*env.notes, *env.objections])
