"""Other people's wrappers: finding them, checking them, and keeping a task's score beneath them."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from rl_runner.adapters.seeding import env_seeds
from rl_runner.errors import UserError, suggest

# Wrappers are known by their class's name, because many projects keep their own copies of them.
TRAINING_AIDS = {"ClipRewardEnv", "EpisodicLifeEnv", "NormalizeReward"}
RECORDERS = {"Monitor", "RecordEpisodeStatistics"}  # These write info["episode"].


def layers(env: Any) -> Iterator[Any]:
    """Yield an env or a vector simulator, and each one that it wraps, outermost first."""
    yield env
    is_bare = isinstance(env, gymnasium.Env) and not isinstance(env, gymnasium.Wrapper)
    for name in () if is_bare else ("env", "venv"):
        if hasattr(inner := vars(env).get(name), "step"):
            yield from layers(inner)


def holder(env: Any, name: str) -> Any:
    """Return the outermost layer that has the attribute `name`."""
    searched = list(layers(env))
    if (inner := getattr(env, "pettingzoo", None)) is not None:
        searched = [getattr(inner, "unwrapped", inner), inner]
    for layer in searched:
        if name in dir(layer):  # SB3's wrappers answer `hasattr` for the layers within them.
            return layer
    if hasattr(searched[-1], name):
        return searched[-1]
    hint = suggest(name, [known for layer in searched for known in dir(layer)])
    raise UserError(f"Neither the task nor any of its wrappers has an attribute {name!r}.{hint}")


def is_vector_recorder(layer: Any) -> bool:
    return isinstance(layer, gymnasium.wrappers.vector.RecordEpisodeStatistics)


def check_wrappers(env: Any) -> tuple[list[str], list[str]]:
    """Return notes, and objections to a new run."""
    notes, objections = [], []
    has_own_score = False  # This turns true once the score is kept beneath the layer in hand.
    for layer in reversed(list(layers(env))[:-1]):
        name = type(layer).__name__
        has_own_score |= isinstance(layer, Scorekeeper)
        is_frozen = not getattr(layer, "update_running_mean", getattr(layer, "training", True))
        learns = not is_frozen and any(
            is_one_of(v, {"RunningMeanStd"}) for v in vars(layer).values()
        )
        if learns and not (has_own_score and is_one_of(layer, {"NormalizeReward"})):
            objections.append(
                f"The wrapper {name} learns statistics that a loaded policy would lack, so "
                "training, evaluation and deployment each see other numbers. Remove it, and use "
                "algo.normalize_observation=true or algo.normalize_reward=true."
            )
        elif getattr(layer, "terminal_on_life_loss", False):
            objections.append(
                f"{name} starts a new game at each lost life, so scores would be for one life. Set "
                "its terminal_on_life_loss to false, and add SB3's EpisodicLifeEnv instead."
            )
        elif not has_own_score and isinstance(layer, gymnasium.RewardWrapper):
            notes.append(
                f"Scores include the effect of the wrapper {name}. For the task's own score, mark "
                "it with training_only: true in the env.wrappers of a new run."
            )
    return notes, objections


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


class Unhidden(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives the observation as the privileged view too, unless the task has one of its own."""

    def reset(self, **arguments: Any) -> Any:
        obs, info = self.env.reset(**arguments)
        return obs, {"privileged": obs} | info

    def step(self, action: Any) -> Any:
        obs, *outcome, info = self.env.step(action)
        return obs, *outcome, {"privileged": obs} | info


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
