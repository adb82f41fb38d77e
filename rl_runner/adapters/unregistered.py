"""Making a Gymnasium env from a class or a function, as `gymnasium.make` does from an id."""

from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any
from weakref import WeakValueDictionary

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from rl_runner.errors import UserError

OF_MAKE = ("max_episode_steps", "render_mode")  # These work even if the maker does not take them.
NO_ID = "Unregistered"

_made: WeakValueDictionary[int, Any] = WeakValueDictionary()  # An env need not be hashable.


class KeptOpen(gymnasium.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """The env is the caller's, who may still need it."""


def make_unregistered(
    name: str, maker: Callable[..., Any], kwargs: Mapping[str, Any]
) -> gymnasium.Env[Any, Any]:
    env = call_maker(maker, kwargs)
    if not isinstance(env, gymnasium.Env):
        raise not_an_env(name, env)
    if id(env.unwrapped) in _made and not isinstance(env, KeptOpen):
        raise UserError(
            f"The function that makes {name} returned an env that it had returned before, so "
            "several envs would share one state. Make a new one at each call, or pass the env "
            "itself to rl_runner.train as env=."
        )
    _made[id(env.unwrapped)] = env.unwrapped
    if kwargs.get("render_mode") and env.render_mode is None:
        env.unwrapped.render_mode = kwargs["render_mode"]
    if env.unwrapped.spec is None:  # A time limit can be read only from an env that has a spec.
        env.unwrapped.spec = EnvSpec(NO_ID)
    limit = kwargs.get("max_episode_steps")
    return TimeLimit(env, limit) if limit else env


def call_maker(maker: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
    taken = signature(maker).parameters
    return maker(**{key: v for key, v in kwargs.items() if key in taken or key not in OF_MAKE})


def usable_arguments(maker: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the arguments that `maker` would refuse."""
    taken = signature(maker).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    return {key: v for key, v in kwargs.items() if takes_any or key in (*taken, *OF_MAKE)}


def not_an_env(name: str, made: Any) -> UserError:
    mend = "Make it return a gymnasium.Env, as in `return MyTask()`."
    if isinstance(made, VectorEnv) or hasattr(made, "step_wait"):
        mend = "For a vector simulator, use env=vector."
    elif hasattr(made, "possible_agents"):
        mend = "For several agents, use env=pettingzoo."
    elif hasattr(made, "step") and not isinstance(made, type):
        mend = "Its class must inherit from gymnasium.Env."
    return UserError(f"{name} gave {made!r:.100}, which is not a Gymnasium environment. {mend}")
