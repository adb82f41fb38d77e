"""Warns of observations and rewards that stray from their bounds, or that float32 cannot hold."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Space, flatten_space

FEWEST_LEVELS = 32  # A quantity is lost if rounding errs by more than 1/32 of its range.
FEWEST_SAMPLES = 64  # This many values are seen before their range is judged.

Warn = Callable[[str, str], None]  # It takes a topic and a message, and shows one for each topic.


def check_bounds(space: Space[Any], features: np.ndarray, warn: Warn) -> None:
    """Many sound tasks stray a little from their space, and it harms nothing."""
    flat: Any = flatten_space(space)
    with np.errstate(over="ignore"):
        low, high = flat.low.astype(np.float32), flat.high.astype(np.float32)
    for env, entry in np.argwhere((features < low) | (features > high))[:1]:
        warn(
            "bounds",
            f"Entry {entry} of the observation is {features[env, entry]:g}, outside the bounds of "
            f"its declared space {space}.",
        )


class PrecisionWatch:
    """Warns of a quantity whose variation is lost when it is stored, as a timestamp's is."""

    def __init__(self, name: str, dtype: Any, warn: Warn) -> None:
        self.name, self.dtype, self.warn = name, np.dtype(dtype), warn
        self.count = 0
        self.low: Any = np.inf
        self.high: Any = -np.inf
        self.error: Any = 0.0

    @np.errstate(all="ignore")
    def look(self, exact: np.ndarray) -> None:
        """Take in exact[N, D], as float64."""
        self.count += len(exact)
        self.low = np.minimum(self.low, exact.min(0))
        self.high = np.maximum(self.high, exact.max(0))
        self.error = np.maximum(self.error, abs(exact - exact.astype(self.dtype)).max(0))
        span = self.high - self.low
        varies = span > 1e-13 * abs(self.high)  # Less than this is the rounding of float64.
        is_lost = varies & (span < FEWEST_LEVELS * self.error)
        if self.count >= FEWEST_SAMPLES and is_lost.any():
            entry = is_lost.argmax()
            where = f"Entry {entry} of the {self.name}" if len(span) > 1 else f"The {self.name}"
            self.warn(
                self.name,
                f"{where} varies by {span[entry]:.3g} around {self.high[entry]:.3g}. It is kept "
                f"as {self.dtype}, whose rounding hides that from the learner. Subtract its offset "
                "or rescale it, in the task or with a wrapper.",
            )
