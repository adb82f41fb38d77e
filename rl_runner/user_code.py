"""Importing what a user's config names. A stored config gets here only past `check_trust`."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from hydra.utils import instantiate

from rl_runner.errors import UserError


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """An error in setting up the user's own code is theirs to mend, so it becomes one message."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{what}: {type(error).__name__}: {error}") from error


def import_user_module(name: str) -> None:
    """Import a module that is installed or in the current folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with blaming(f"Cannot import {name}, which must be installed or in the current folder"):
        import_module(name)


def constructor(target: str, arguments: Mapping[str, Any]) -> partial[Any]:
    """Return the class or function that a `_target_` names, with `arguments` already given."""
    import_user_module(target.partition(".")[0])
    with blaming(f"Cannot load {target}"):
        return instantiate({**arguments, "_target_": target}, _partial_=True, _convert_="all")
