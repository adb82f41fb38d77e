"""What `env=` of `train` and `evaluate` was given, and which kind of task serves it."""

import copy
import hashlib
import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from inspect import signature
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv
from stable_baselines3.common.vec_env import VecEnv

from rl_runner.adapters.robots.rsl_rl_env import has_rsl_rl_interface
from rl_runner.adapters.seeding import forked_generators
from rl_runner.adapters.unregistered import NO_ID, OF_MAKE, KeptOpen, call_maker, not_an_env
from rl_runner.adapters.vector_task import Lent
from rl_runner.errors import UserError
from rl_runner.interfaces import BatchedEnv
from rl_runner.user_code import HANDED, blaming, built

KINDS: dict[Any, str] = {
    gymnasium.Env: "gym",
    VectorEnv: "vector",
    VecEnv: "vector",
    ParallelEnv: "pettingzoo",
    AECEnv: "pettingzoo",
}
ENVS = tuple(KINDS)


def maker_of(env: Any) -> Callable[..., Any] | None:
    """Return a function that makes `env`, which may be such a function already, or None."""
    if isinstance(env, BatchedEnv) or (isinstance(env, type) and issubclass(env, BatchedEnv)):
        raise UserError("env= takes no BatchedEnv. Name its class with a _target_ in a YAML file.")
    if _is_simulator(env):
        return Lent(env)
    if isinstance(env, ENVS):
        return Copier(env)
    if env is None or callable(env):
        return env
    hint = ' Give a name in the settings, as in {"env": "gym", "env.id": "CartPole-v1"}.'
    raise UserError(
        f"env= takes an environment, or a function or class that makes one, not {env!r}."
        f"{hint * isinstance(env, str)}"
    )


def task_keys(env: Any, kwargs: Mapping[str, Any], kind: str | None = None) -> dict[str, Any]:
    """Return the keys of the `env` section that stand for `env`.

    A function is called once to see what it makes, unless its `kind` is known or is plain to see.
    """
    if (isinstance(env, ENVS) or _is_simulator(env)) and kwargs.keys() - OF_MAKE:
        raise UserError("This env is made already, so leave out env.kwargs, or pass its class.")
    if _is_simulator(env):
        keys = {
            "kind": kind or "vector",
            "id": HANDED + _name_of(env),
            "fingerprint": _identity(env),
        }
        return keys | {"num_envs": getattr(env, "num_envs", None) or env.unwrapped.num_envs}
    if not isinstance(env, (type, *ENVS)) and not kind:
        if "num_envs" in signature(env).parameters:
            kind = "vector"
        else:
            with forked_generators(0), blaming(f"Cannot make {_name_of(env)}"):
                made = call_maker(env, built(dict(kwargs)))
            if not isinstance(made, ENVS):
                raise not_an_env(_name_of(env), made)
            with closing(made):
                return task_keys(made, {}) | {"fingerprint": _identity(env)}
    own_class = env if isinstance(env, type) else type(env)
    kind = kind or next((KINDS[base] for base in KINDS if issubclass(own_class, base)), "gym")
    return {"kind": kind, "id": HANDED + _name_of(env), "fingerprint": _identity(env)}


def _is_simulator(env: Any) -> bool:
    """Whether it is a made simulator that steps many envs at once."""
    is_isaac_lab = isinstance(env, gymnasium.Env) and hasattr(env.unwrapped, "single_action_space")
    is_rsl_rl = has_rsl_rl_interface(env) and not isinstance(env, type)
    return isinstance(env, VectorEnv | VecEnv) or is_isaac_lab or is_rsl_rl


class Copier:
    """Makes copies of an env. One that cannot be copied is lent itself, but only once."""

    def __init__(self, env: Any) -> None:
        self.env, self.lent, self.obstacle = env, False, ""
        self.makes = type(env)  # With this, nothing need be made just to see what it is.
        try:
            cloudpickle.dumps(env)  # A failed deepcopy could close the original's pipes.
        except Exception as error:
            self.obstacle = str(error)
        # Such an env is copied by making it afresh, which would lose any later change to it.
        self.attributes: dict[str, Any] = {}
        if isinstance(inner := getattr(env, "unwrapped", env), EzPickle):
            self.attributes = {k: v for k, v in vars(inner).items() if _fingerprint(v)}

    def __call__(self) -> Any:
        if not self.obstacle:
            made = copy.deepcopy(self.env)
            old, new = (getattr(each, "unwrapped", each) for each in (self.env, made))
            vars(new).update(copy.deepcopy(self.attributes, {id(old): new}))
            return made
        if self.lent:
            raise UserError(
                f"Several envs are needed, and {_name_of(self.env)} cannot be copied "
                f"({self.obstacle}). Pass a function that makes one, or train with env.num_envs=1 "
                "and eval.episodes=0"
            )
        self.lent = True
        return KeptOpen(self.env) if isinstance(self.env, gymnasium.Env) else self.env


def _identity(env: Any) -> str:
    """Return a word that two runs share only if they were given the same task."""
    inner = getattr(env, "unwrapped", env)
    whole = (env, vars(inner)) if isinstance(env, ENVS) and isinstance(inner, EzPickle) else env
    return f"id-{_fingerprint(whole) or _fingerprint(env) or secrets.token_hex(4)}"


def _fingerprint(value: Any) -> str | None:
    try:
        return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()[:8]
    except Exception:
        return None


def _name_of(env: Any) -> str:
    if isinstance(env, partial):
        return _name_of(env.func)
    inner = env if isinstance(env, type) else getattr(env, "unwrapped", env)
    name = getattr(getattr(inner, "spec", None), "id", NO_ID)
    name = getattr(inner, "__name__", None) if name == NO_ID else name
    return re.sub(r"[^\w./-]", "", str(name or type(inner).__name__))
