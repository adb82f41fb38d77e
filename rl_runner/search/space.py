"""From Hydra's sweep syntax and a sampler's keys to Optuna's own objects."""

import logging
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from inspect import signature
from typing import Any

import optuna
from hydra.core.override_parser.types import Override, Transformer
from hydra.utils import get_class, instantiate
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from rl_runner.errors import UserError
from rl_runner.search.settings import MOST_JOBS, check_job_count
from rl_runner.user_code import blaming

log = logging.getLogger(__name__)

Space = dict[str, BaseDistribution]  # Its keys are spelt as Hydra takes them, as in ++algo.gamma.

GRID = "optuna.samplers.GridSampler"
RUNGS = (1, 3, 9)  # A trial pauses after these ninths of its steps, and the last is its end.


def suggest(trial: optuna.Trial, space: Space) -> None:
    for key, values in space.items():
        if isinstance(values, CategoricalDistribution):
            trial.suggest_categorical(key, values.choices)
        else:
            draw = trial.suggest_int if isinstance(values, IntDistribution) else trial.suggest_float
            draw(key, **vars(values))


def make_sampler(keys: Mapping[str, Any], space: Space, earlier_trials: int) -> Any:
    """A continued search gets another seed, or it would draw its first trials again."""
    given = {name: value for name, value in keys.items() if value is not None}
    if given["_target_"] == GRID:
        return optuna.samplers.GridSampler(grid_of(space))
    with blaming("Cannot make hydra.sweeper.sampler"):
        taken = {"_target_", *signature(get_class(given["_target_"])).parameters}
        for name in given.keys() - taken:
            log.warning(
                "Optuna %s has no sampler key %s, so it is unused.", optuna.__version__, name
            )
        if "seed" in given:
            given["seed"] += earlier_trials
        return instantiate({name: given[name] for name in given.keys() & taken}, _convert_="all")


def make_pruner(name: str) -> optuna.pruners.BasePruner:
    if name == "halving":
        return optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    if name == "median":
        return optuna.pruners.MedianPruner(n_startup_trials=3)
    return optuna.pruners.NopPruner()


def grid_of(space: Space) -> dict[str, Sequence[Any]]:
    grid: dict[str, Any] = {}
    for key, distribution in space.items():
        values: Any = distribution
        if isinstance(values, CategoricalDistribution):
            grid[key] = values.choices
        elif values.step:
            check_job_count(count := 1 + round((values.high - values.low) / values.step))
            grid[key] = [_stepped(values.low, values.step, index) for index in range(count)]
        else:
            raise UserError(f"The grid sampler needs a list of values for {key.lstrip('+')}.")
    return grid


def distribution_of(override: Override) -> BaseDistribution:
    """An interval includes its end, and a range does not, as in Hydra's plain sweeps."""
    sweep: Any = override.value()
    try:
        if override.is_interval_sweep():
            whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            kind = IntDistribution if whole else FloatDistribution
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        if override.is_range_sweep() and not sweep.shuffle:
            whole = all(isinstance(number, int) for number in (sweep.start, sweep.stop, sweep.step))
            kind = IntDistribution if whole else FloatDistribution
            low, high = sorted([sweep.start, _last_of(sweep)])
            return kind(low, high, step=abs(sweep.step))
        choices: Any = list(override.sweep_iterator(transformer=Transformer.encode))
        return CategoricalDistribution(choices)
    except ValueError as error:
        raise UserError(f"Cannot search {override.input_line}: {error}") from None


def _last_of(sweep: Any) -> Any:
    count = math.ceil((sweep.stop - sweep.start) / sweep.step)
    if count <= MOST_JOBS:
        count = len(list(sweep.range()))  # With floats, rounding may give Hydra one more or fewer.
    return _stepped(sweep.start, sweep.step, count - 1)


def _stepped(start: Any, step: Any, count: int) -> Any:
    """Add in decimal, so that 0.1 + 2 * 0.1 is 0.3."""
    value = Decimal(str(start)) + count * Decimal(str(step))
    return int(value) if isinstance(start + step, int) else float(value)
