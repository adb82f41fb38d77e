"""Handing workers what the user's script or notebook has defined.

A worker imports the script without running its `if __name__ == "__main__":` block, and has no
notebook at all, so it would not know the ids and classes that are made there.
"""

import pickle
import sys
from collections.abc import Callable, Iterable
from functools import partial

import cloudpickle
import gymnasium


def script_definitions(env_id: str, targets: Iterable[str]) -> Callable[[], None] | None:
    """Return a function that defines, in a worker, this id and any of the `__main__` targets."""
    specs = {
        name: spec
        for name, spec in gymnasium.registry.items()
        if env_id in (name, name.rpartition("-v")[0])
    }
    script = vars(sys.modules["__main__"])
    names = [target.split(".")[1] for target in targets if target.startswith("__main__.")]
    try:
        return partial(
            _define, cloudpickle.dumps((specs, {n: script[n] for n in names if n in script}))
        )
    except (TypeError, pickle.PicklingError):  # The worker's own imports must then define them.
        return None


def _define(pickled: bytes) -> None:
    specs, objects = pickle.loads(pickled)
    gymnasium.registry.update(specs)
    vars(sys.modules["__main__"]).update(objects)
