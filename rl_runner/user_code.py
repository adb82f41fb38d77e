"""Importing what a user's config names. A stored config gets here only past `check_trust`."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from pathlib import Path
from traceback import extract_tb
from typing import Any

from hydra.utils import instantiate

from rl_runner.errors import UserError, suggest

HANDED = "<python>:"  # An env.id that starts with this stands for the `env=` of a Python call.
handed_maker: ContextVar[Callable[..., Any] | None] = ContextVar("handed_maker", default=None)


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """An error in setting up the user's own code is theirs to mend, so it becomes one message."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        place = extract_tb(error.__traceback__)[-1]  # A bare assert has no words of its own.
        cause = str(error) or f"at line {place.lineno} of {place.filename}"
        raise UserError(f"{what}: {type(error).__name__}: {cause}") from error


def import_user_module(name: str) -> None:
    """Import a module that is installed or in the current folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with blaming(f"Cannot import {name}, which must be installed or in the current folder"):
        import_module(name)


@contextmanager
def handing(maker: Callable[..., Any] | None) -> Iterator[None]:
    """Let `find_maker` find this function meanwhile, since a config cannot hold it."""
    token = handed_maker.set(maker)
    try:
        yield
    finally:
        handed_maker.reset(token)


def is_handed(env_id: Any) -> bool:
    return isinstance(env_id, str) and env_id.startswith(HANDED)


def find_maker(env_id: str) -> Callable[..., Any]:
    """Return the class or function that an id of the form MODULE:NAME stands for."""
    if is_handed(env_id):
        if (maker := handed_maker.get()) is None:
            raise UserError(
                f"This run's task, {env_id.removeprefix(HANDED)}, was passed to it in Python, and "
                "no checkpoint stores code. Pass it again as env= to rl_runner.train or "
                "rl_runner.evaluate, or give rl-eval env.id=MODULE:NAME."
            )
        return maker
    return find_callable("env.id", env_id)


def find_callable(key: str, value: str) -> Callable[..., Any]:
    """Return the class or function that a key names as MODULE:NAME."""
    module, _, name = value.rpartition(":")
    if not module:
        raise UserError(f"{key}={value} must have the form MODULE:NAME.")
    import_user_module(module)
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        hint = suggest(name, dir(sys.modules[module])) if found is None else ""
        raise UserError(f"{key}={value}, but {module} has no class or function {name}.{hint}")
    return found


def built(value: Any) -> Any:
    """Replace each mapping that has a `_target_`, at any depth, by the object that it describes."""
    if isinstance(value, list):
        return [built(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "_target_" not in value:
        return {key: built(item) for key, item in value.items()}
    if not isinstance(target := value["_target_"], str):
        raise UserError(f"A _target_ is the dotted name of a class or a function, not {target!r}.")
    import_user_module(target.partition(".")[0])
    with blaming(f"Cannot make {target}"):
        return instantiate(value, _convert_="all")


def targets_in(value: Any) -> Iterator[str]:
    """Yield each `_target_` that nested lists and mappings name."""
    if isinstance(value, dict) and "_target_" in value:
        yield str(value["_target_"])
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from targets_in(item)


def constructor(target: str, arguments: Mapping[str, Any]) -> partial[Any]:
    """Return the class or function that a `_target_` names, with `arguments` already given."""
    import_user_module(target.partition(".")[0])
    with blaming(f"Cannot load {target}"):
        return instantiate({**arguments, "_target_": target}, _partial_=True, _convert_="all")
