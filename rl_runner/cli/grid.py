"""The jobs that a sweep's overrides stand for."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

from hydra.core.override_parser.types import Override

from rl_runner.errors import UserError
from rl_runner.search.settings import MOST_JOBS, check_job_count


def grid(overrides: Sequence[Override]) -> list[Sequence[str]]:
    """Return each job's overrides, in Hydra's order."""
    for override in overrides:
        if override.is_interval_sweep():
            raise UserError(
                f"{override.input_line} is no list of values: add hydra/sweeper=optuna."
            )
    check_job_count(math.prod(map(_count, overrides)))
    return list(product(*map(_choices, overrides)))


def extremes(overrides: Sequence[Override]) -> list[Sequence[str]]:
    """Return the job that takes every first value, and the job that takes every last one."""
    choices = list(map(_choices, overrides))
    return [[values[end] for values in choices] for end in (0, -1)]


def _count(override: Override) -> int:
    if not override.is_range_sweep():
        return len(_choices(override))
    sweep: Any = override.value()
    count = (sweep.stop - sweep.start) / sweep.step if sweep.step else math.inf
    return math.ceil(count) if math.isfinite(count) else 0


def _choices(override: Override) -> list[str]:
    """Return each value that an override sweeps, or only the ends if there are too many to list."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    sweep: Any = override.value()
    values = []
    if override.is_interval_sweep():
        values = [str(sweep.start), str(sweep.end)]
    elif override.is_range_sweep() and (count := _count(override)) > MOST_JOBS:
        values = [str(sweep.start), str(sweep.start + (count - 1) * sweep.step)]
    elif not override.is_range_sweep() or count > 0:
        values = list(override.sweep_string_iterator())
    if not values:
        raise UserError(f"{override.input_line} is not a list of values, such as 1,2,3.")
    return [f"{override.get_key_element()}={value}" for value in values]
