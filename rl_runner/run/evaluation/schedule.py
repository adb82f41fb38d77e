"""How often a run evaluates. It depends on no clock, so a resumed run keeps the same steps."""

import math

from rl_runner.interfaces import NativeTaskConfig, TaskSpec
from rl_runner.run.config import RunConfig

MOST_EVALUATIONS = 10


def evaluation_interval(config: RunConfig, spec: TaskSpec) -> int:
    """Return the steps between evaluations, or 0 if the only one is at the end."""
    settings, count = config.eval, MOST_EVALUATIONS
    if settings.every is not None:
        return settings.every
    # A native task plays all its episodes at once, at little cost. A run with a score to stop at
    # would lose more by overshooting it than it saved.
    is_exempt = isinstance(config.env, NativeTaskConfig) or config.stop.score is not None
    if settings.budget and spec.time_limit and not is_exempt:
        affordable = settings.budget * config.steps / (settings.episodes * spec.time_limit)
        count = max(1, int(min(affordable, count)))
    return math.ceil(config.steps / count)
