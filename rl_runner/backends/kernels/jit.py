"""The one way this package compiles with Numba."""

import hashlib
import inspect
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Everything but the promise of no NaN and no infinity: those must reach the checks that name them.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
OPTIONS: dict[str, Any] = {
    "fastmath": FAST_MATH,
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
}
ROUTINE_OPTIONS: dict[str, Any] = OPTIONS | {"_nrt": False}
HELPER_OPTIONS: dict[str, Any] = ROUTINE_OPTIONS | {"forceinline": True}


def compiled(function: F, options: dict[str, Any] = OPTIONS) -> F:
    """Compile a function that Python calls, and cache its machine code on disk."""
    # Numba notices edits to the function's own file only, so it would keep running a stale copy of
    # helpers from the files beside it, and from random.py. It names cache files by __qualname__.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Numba found no folder that it may write to.
        _warn_of_no_cache()
        return cast(F, numba.njit(**options)(function))


def kernel(function: F) -> F:
    """A `compiled` function that makes no arrays, so that `ptx.CudaKernel` can run it too."""
    return compiled(function, ROUTINE_OPTIONS)


def helper(function: F) -> F:
    """Compile a function that only compiled code calls. It may not make or return arrays."""
    return cast(F, numba.njit(**HELPER_OPTIONS)(function))


def routine(function: F) -> F:
    """A `helper` that is long enough to be called, and not copied into each caller."""
    return cast(F, numba.njit(**ROUTINE_OPTIONS)(function))


def inline(function: F) -> F:
    """A `helper` that stays plain when Python calls it, so no entry for Python is compiled."""
    return register_jitable(**HELPER_OPTIONS)(function)


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger(__name__).warning(
        "No folder can hold compiled code, so each process compiles it again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write to."
    )


@cache
def _digest(folder: Path) -> str:
    paths = {*folder.glob("*.py"), Path(__file__), Path(__file__).with_name("random.py")}
    sources = b"".join(path.read_bytes() for path in sorted(paths))
    return hashlib.sha256(sources).hexdigest()[:8]
