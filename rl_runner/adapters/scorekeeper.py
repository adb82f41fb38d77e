"""Keeping a task's own score beneath the wrappers that change it only to help training."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from rl_runner.adapters.seeding import env_seeds

# Wrappers are known by their class's name, because many projects keep their own copies of them.
TRAINING_AIDS = {"ClipRewardEnv", "EpisodicLifeEnv", "NormalizeReward"}
RECORDERS = {"Monitor", "RecordEpisodeStatistics"}  # These write info["episode"].


def layers(env: gymnasium.Env[Any, Any]) -> Iterator[Any]:
    """Yield an env and each one that it wraps, outermost first."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def is_one_of(layer: Any, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(layer).__mro__)


class Scorekeeper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Counts the return and length of the episode in play, and changes nothing.

    A wrapper above it may end an episode at a lost life. The game has ended only when a reset
    gets through to here, which `games` counts.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.score, self.length, self.games = 0.0, 0, 0

    def reset(self, **arguments: Any) -> Any:
        self.score, self.length, self.games = 0.0, 0, self.games + 1
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.score += np.asarray(result[1]).item()
        self.length += 1
        return result


def keep_score(env: gymnasium.Env[Any, Any]) -> Scorekeeper | None:
    """Put a scorekeeper beneath the innermost training aid or recorder, if there is one."""
    for layer in reversed(list(layers(env))):
        if isinstance(layer, Scorekeeper):
            return layer
        if is_one_of(layer, TRAINING_AIDS | RECORDERS):
            layer.env = Scorekeeper(layer.env)
            return layer.env
    return None


def new_game(env: gymnasium.Env[Any, Any], seed: int, **options: Any) -> Any:
    """Reset a task in full, so that the seed decides what follows."""
    # A task may draw with its spaces' sample(), as a random opponent often does.
    space_seeds = env_seeds(seed, 5)[3:]  # The global generators take the first three.
    for name, space_seed in zip(("action_space", "observation_space"), space_seeds, strict=True):
        if hasattr(env.unwrapped, name):
            getattr(env.unwrapped, name).seed(space_seed)
    # A wrapper that ends episodes at a lost life ignores a reset in mid-game. SB3's can be told
    # that the game is over, and any other is passed by.
    keeper, games = None, 0
    for layer in layers(env):
        if is_one_of(layer, {"EpisodicLifeEnv"}):
            layer.was_real_done = True
        elif isinstance(layer, Scorekeeper):
            keeper, games = layer, layer.games
    result = env.reset(seed=seed, **options)
    if keeper and keeper.games == games:
        keeper.reset(seed=seed)
        return env.reset(seed=seed, **options)
    return result
