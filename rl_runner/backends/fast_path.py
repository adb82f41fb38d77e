"""What every fast path shares: it stands in for plain code only while it gives the same results."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from rl_runner.backends.nested import leaves

log = logging.getLogger(__name__)

CHECKED_CALLS = {2, *(8**power for power in range(12))}
TURNED_OFF = "algo.fused is false"


class FastPath:
    """`refusal` is None while the fast code may run. After that it says why the plain code does."""

    kind: str  # This is how the log and summary.json name the fast code.
    is_new_iteration = False  # The runtime sets this, and the next call looks for changes.

    def __init__(self) -> None:
        self.refusal: str | None = None
        self.calls = 0

    def refuse(self, reason: str, warn: bool = False) -> None:
        self.refusal = reason
        if warn:
            log.warning("The %s is off, because %s. The plain code runs.", self.kind, reason)

    def is_check_due(self) -> bool:
        """Count a call. Checks go on, ever more rarely, since an edit may matter only later."""
        self.calls += 1
        return self.calls in CHECKED_CALLS and not is_capturing()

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
    """Return the largest relative difference between two sets of nested tensors."""
    if len(leaves(fast)) != len(leaves(plain)):
        return 1.0
    return max(map(_relative_error, leaves(fast), leaves(plain)), default=0.0)


def _relative_error(fast: Tensor, plain: Tensor) -> float:
    """A NaN is passed over here, so that the run's own checks can name its cause."""
    if fast.shape != plain.shape:
        return 1.0
    fast, plain = (values.detach().double().nan_to_num(0, 0, 0) for values in (fast, plain))
    # A single number is often a mean that nearly cancels, and so is mostly rounding.
    least = 1e-2 if plain.numel() == 1 else 1e-6
    return float(torch.dist(fast, plain) / plain.norm().clamp_min(least))


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured, during which no value can be read."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def has_values(values: Tensor) -> bool:
    """Whether code may look at the numbers, which it cannot while an export traces it."""
    return type(values) is Tensor and not values.is_meta
