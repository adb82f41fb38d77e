"""Names the usual causes when a run's return has not risen. It reads only the run's metrics."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, flatdim

from rl_runner.interfaces import TaskSpec
from rl_runner.run.config import RunConfig
from rl_runner.run.output.metrics_csv import read_metrics

log = logging.getLogger(__name__)

Rows = Sequence[Mapping[str, float]]

REVIEWS = 3  # The last one is at the run's end.
FEWEST_ROWS, FEWEST_STEPS = 12, 5000  # A shorter log says too little.
RISE_STANDARD_ERRORS = 3
STUCK_SHARE, COLLAPSED_STD, COLLAPSED_ENTROPY, UNEXPLAINED = 0.9, 0.02, 0.02, 0.01
# A ratio at the clip range c has a KL of about c² / 2. This many times that is far past it.
FAR_KL = 10


class Diagnosis:
    """`found` holds a sentence for each cause that the latest review saw."""

    def __init__(self, config: RunConfig, spec: TaskSpec, metrics: Path) -> None:
        self.spec, self.metrics = spec, metrics
        self.interval = math.ceil(config.steps / REVIEWS)
        self.began_trained = bool(config.init_from)  # Its return need not rise any further.
        self.found: dict[str, str] = {}

    def review(self) -> None:
        with suppress(OSError):  # Another program may hold the file.
            found = {} if self.began_trained else diagnose(read_metrics(self.metrics), self.spec)
            for name in found:
                if name not in self.found:
                    log.warning("The return has not risen so far. %s", found[name])
            self.found = found


def diagnose(rows: Rows, spec: TaskSpec) -> dict[str, str]:
    rows = [row for row in rows if "rollout/episodes" in row]  # A teacher's rows have none.
    if len(rows) < FEWEST_ROWS or rows[-1]["step"] - rows[0]["step"] < FEWEST_STEPS:
        return {}
    if _has_risen(_column(rows, "rollout/return_mean")):
        return {}
    # A task that gives no signal would show as the learner's faults too.
    return dict(_task_causes(rows)) or dict(_learner_causes(rows, spec))


def _has_risen(returns: np.ndarray) -> bool:
    """Compare the last quarter of the returns with their first tenth."""
    if len(returns) < 2:
        return False
    early, late = returns[: math.ceil(len(returns) / 10)], returns[-math.ceil(len(returns) / 4) :]
    error = late.std() * math.sqrt(1 / len(early) + 1 / len(late))
    return bool(late.mean() - early.mean() > RISE_STANDARD_ERRORS * error)


def _task_causes(rows: Rows) -> Iterator[tuple[str, str]]:
    rewards = np.concatenate([_column(rows, f"rollout/reward_{end}") for end in ("min", "max")])
    # A reward that is always 1, as CartPole's is, still teaches if episodes differ in length.
    if len(set(rewards)) == 1 and len(set(_column(rows, "rollout/return_mean").round(6))) < 2:
        yield (
            "constant_reward",
            f"The reward has been {rewards[0]:g} at every step, so check that the task computes "
            "it, or make a sparse one easier to find with shaping, a curriculum or demonstrations.",
        )
    if set(_column(rows, "rollout/observation_std")) == {0}:
        yield (
            "constant_observation",
            "The observation has never changed, so check that the task's step and its wrappers "
            "return the new one.",
        )


def _learner_causes(rows: Rows, spec: TaskSpec) -> Iterator[tuple[str, str]]:
    def recent(name: str) -> float:
        values = _column(rows[-len(rows) // 4 :], name)
        return float(values.mean()) if len(values) else math.nan

    if (share := recent("rollout/actions_at_bounds")) > STUCK_SHARE:
        yield (
            "actions_at_bounds",
            f"{share:.0%} of the actions are at their bounds, so try a lower algo.learning_rate, "
            "and check that the action space has the scale that the task expects.",
        )
    entropy, mend = (
        recent("train/entropy"),
        "so try a higher algo.ent_coef or a lower learning rate",
    )
    if isinstance(spec.action_space, Box):
        std = math.exp(entropy / flatdim(spec.action_space)) / math.sqrt(2 * math.pi * math.e)
        if std < COLLAPSED_STD:
            yield "collapsed_entropy", f"The actions' std has collapsed to {std:.2g}, {mend}."
    elif abs(entropy) < COLLAPSED_ENTROPY:
        yield "collapsed_entropy", f"The policy's entropy has collapsed to {entropy:.2g}, {mend}."
    clip = max(_column(rows, "train/clip_range"), default=math.inf)
    if (kl := recent("train/approx_kl")) > FAR_KL * clip**2 / 2:
        yield (
            "large_kl",
            f"An update's KL is {kl:.2g}, far past what a clip range of {clip:.2g} allows, so try "
            "a lower algo.learning_rate, fewer algo.n_epochs, or algo.target_kl=0.02.",
        )
    if (explained := recent("train/explained_variance")) < UNEXPLAINED:
        yield (
            "unexplained_variance",
            f"The critic explains none of the returns' variance ({explained:.2g}), so check that "
            "the observation shows what the reward depends on, or try a recurrent network.",
        )


def _column(rows: Rows, name: str) -> np.ndarray:
    return np.array([row[name] for row in rows if name in row])
