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


def script_definitions(env_id: str, targets: Iterable[str]) -> Callable[[], None] | None:
    """Return a function that defines, in a worker, this id and any of the `__main__` targets."""
    specs = {
        name: spec
        for name, spec in gymnasium.registry.items()
        if env_id in (name, name.rpartition("-v")[0])
    }
    script = vars(sys.modules["__main__"])
    names = [target.split(".")[1] for target in targets if target.startswith("__main__.")]
    define = partial(_define, specs, {name: script[name] for name in names if name in script})
    try:
        return partial(_call_pickled, pickle.dumps(CloudpickleWrapper(define)))
    except Exception:  # What cannot be pickled must be defined by the worker's own imports.
        return None


def _call_pickled(function: bytes) -> None:
    pickle.loads(function)()


def _define(specs: dict[str, Any], objects: dict[str, Any]) -> None:
    gymnasium.registry.update(specs)
    vars(sys.modules["__main__"]).update(objects)
