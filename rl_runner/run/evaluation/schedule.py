"""When a run evaluates, and on how many episodes. A resumed run keeps the same plan."""

import math
from typing import NamedTuple

from rl_runner.adapters.config import OutsideTaskConfig
from rl_runner.interfaces import NativeTaskConfig, TaskSpec
from rl_runner.run.config import RunConfig

FEWEST_EVALUATIONS, MOST_EVALUATIONS = 5, 10


class Schedule(NamedTuple):
    interval: int  # These are the steps between evaluations, or 0 if the only one is at the end.
    episodes: int
    is_metered: bool = False  # Each one's cost is counted, and some are skipped to keep the budget.


def evaluation_schedule(config: RunConfig, spec: TaskSpec) -> Schedule:
    settings, count = config.eval, MOST_EVALUATIONS
    if settings.every is not None:
        return Schedule(settings.every, settings.episodes)
    episodes = settings.episodes
    # A run with a score to stop at would lose more by overshooting it than it saved.
    if settings.budget is None or config.stop.score is not None:
        return Schedule(math.ceil(config.steps / count), episodes)
    is_outside = isinstance(config.env, OutsideTaskConfig)
    if config.env.is_lockstep or (is_outside and not spec.time_limit):
        return Schedule(math.ceil(config.steps / count), episodes, is_metered=True)
    if spec.time_limit:
        affordable = settings.budget * config.steps / spec.time_limit
        count = max(FEWEST_EVALUATIONS, int(min(affordable / episodes, count)))
        if not isinstance(config.env, NativeTaskConfig):  # Those play all episodes at once.
            episodes = max(1, int(min(affordable / count, episodes)))
    return Schedule(math.ceil(config.steps / count), episodes)
