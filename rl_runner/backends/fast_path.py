"""What every fast path shares: it replaces plain code only while it gives the same results."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from rl_runner.backends.guard import Guard
from rl_runner.backends.nested import leaves
from rl_runner.errors import GpuPath

log = logging.getLogger(__name__)

EARLY_CHECKS = (1, 2, 8, 64)  # These calls are checked, and then one in every `check_interval`.
MOST_MISMATCHES = 3
TURNED_OFF = "algo.fused is false"
# These GPU paths failed in an earlier process of this command, each for the given reason.
FAILED: dict[GpuPath, str] = {}


class FastPath:
    """`refusal` is None while the fast code may run. After that it says why the plain code does."""

    kind: str  # This is how the log and summary.json name the fast code.
    check_interval = 2048

    def __init__(self, *guards: Guard) -> None:
        self.guards = guards
        self.own_refusal: str | None = None
        self.calls = self.mismatches = 0

    @property
    def refusal(self) -> str | None:
        for guard in () if self.own_refusal else self.guards:
            if guard.obstacle:
                return guard.obstacle
        return self.own_refusal

    def refuse(self, reason: str, warn: bool = False) -> None:
        self.own_refusal = reason
        if warn:
            log.warning("The %s is off, because %s. The plain code runs.", self.kind, reason)

    def distrust(self, reason: str) -> None:
        """Refuse every path that records the same code."""
        for guard in self.guards:
            guard.obstacle = guard.obstacle or reason

    def is_check_due(self) -> bool:
        """Count a call, and return whether to compare it with the plain code."""
        self.calls += 1
        is_due = self.calls in EARLY_CHECKS or self.calls % self.check_interval == 0
        return (is_due or self.mismatches > 0) and not is_capturing()

    def is_persistent(self, is_mismatch: bool) -> bool:
        """Count a check. Rounding can move a sample across a ReLU or a clip, but only rarely."""
        self.mismatches = (self.mismatches + 1) * is_mismatch
        return self.mismatches >= MOST_MISMATCHES

    def agrees(self, fast: Any, plain: Any, tolerance: float) -> bool:
        """Compare nested tensors, and refuse this path if they differ."""
        if (error := largest_error(fast, plain)) <= tolerance:
            return True
        self.refuse(f"its results differ from the plain code's by {100 * error:.2g}%", warn=True)
        return False


def held_by(owners: Iterable[tuple[str, object]]) -> Iterator[tuple[str, FastPath]]:
    """Yield each fast path that is an attribute of a named object, with that object's name."""
    for name, owner in owners:
        yield from ((name, path) for path in vars(owner).values() if isinstance(path, FastPath))


def largest_error(fast: Any, plain: Any) -> float:
    """Return the largest relative error of any one tensor in two sets of nested tensors."""
    if [part.shape for part in leaves(fast)] != [part.shape for part in leaves(plain)]:
        return 1.0
    return max(map(_relative_error, leaves(fast), leaves(plain), _floors(plain)), default=0.0)


def _floors(nested: Any) -> list[float]:
    """Return for each tensor the size below which it is only rounding.

    A gradient that should be zero, such as that of a bias before a batch norm, is measured against
    the others in its list. A single number is often a mean that nearly cancels.
    """
    if isinstance(nested, Tensor):
        return [1e-2 if nested.numel() == 1 else 1e-6]
    parts = nested.values() if isinstance(nested, dict) else nested
    floors = [floor for part in parts if leaves(part) for floor in _floors(part)]
    if isinstance(nested, list) and nested and isinstance(nested[0], Tensor):
        largest = max(float(_as_finite(part).norm()) for part in leaves(nested))
        return [max(floor, 1e-4 * largest) for floor in floors]
    return floors


def _relative_error(fast: Tensor, plain: Tensor, floor: float) -> float:
    fast, plain = _as_finite(fast), _as_finite(plain)
    return float(torch.dist(fast, plain) / plain.norm().clamp_min(floor))


def _as_finite(values: Tensor) -> Tensor:
    """A NaN is ignored here, so that the run's own checks can name its cause."""
    return values.detach().double().nan_to_num(0, 0, 0)


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured, during which no value can be read."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def has_values(values: Tensor) -> bool:
    """Whether code may read the numbers, which it cannot while an export traces it."""
    return type(values) is Tensor and not values.is_meta


def root_cause(error: BaseException) -> str:
    """Return the most specific message in a chain of errors, such as a compiler's own."""
    while inner := getattr(error, "inner_exception", None) or error.__cause__:
        error = inner
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # An error from a compiler's subprocess is a traceback, whose last exception is the cause.
    named = [line for line in lines if "Error: " in line or "Exception: " in line]
    return named[-1] if named else f"{type(error).__name__}: {lines[0]}"
