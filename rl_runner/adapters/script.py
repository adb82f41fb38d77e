"""Handing workers what the user's script or notebook has defined.

A worker imports the script without running its `if __name__ == "__main__":` block, and has no
notebook at all, so it would not know the ids and classes that are made there.
"""

import pickle
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector.utils import CloudpickleWrapper

from rl_runner.user_code import handed_maker


def registered_specs(name: str) -> dict[str, Any]:
    """Return what Gymnasium has registered under this id, which may lack its version."""
    registry = gymnasium.registry.items()
    return {key: spec for key, spec in registry if name in (key, key.rpartition("-v")[0])}


def script_definitions(env_id: str, targets: Iterable[str]) -> Callable[[], None]:
    """Return a function that defines in a worker this id, the `__main__` targets and any `env=`."""
    specs = registered_specs(env_id)
    script = vars(sys.modules["__main__"])
    names = [target.split(".")[1] for target in targets if target.startswith("__main__.")]
    define = partial(_define, specs, {name: script[name] for name in names if name in script})
    try:
        pickled = pickle.dumps(CloudpickleWrapper(define))
    except Exception:  # What cannot be pickled must be defined by the worker's own imports.
        pickled = None
    return partial(_prepare, pickled, handed_maker.get())


def _prepare(define: bytes | None, maker: Callable[..., Any] | None) -> None:
    if define:
        pickle.loads(define)()
    handed_maker.set(maker)


def _define(specs: dict[str, Any], objects: dict[str, Any]) -> None:
    gymnasium.registry.update(specs)
    vars(sys.modules["__main__"]).update(objects)
