"""The keys of a search, which stand under `hydra.sweeper`."""

from dataclasses import dataclass
from typing import Any

from rl_runner.errors import UserError
from rl_runner.settings import setting

MOST_JOBS = 10_000
NO_SCORE = -1e30  # A failed trial gets this, since a sampler learns nothing from a NaN.
USUAL_TRIALS = 20


@dataclass
class SearchConfig:
    n_trials: int | None = setting(
        None,
        f"The trials that this command adds. Null is {USUAL_TRIALS}, or the whole grid of the grid "
        "sampler, or as many as fit in the timeout.",
        low=1,
    )
    timeout: float | None = setting(
        None, "No trial begins once the search has lasted this many seconds.", above=0
    )
    seeds: int = setting(
        1, "Each trial trains on this many seeds, and scores their mean.", low=1, high=100
    )
    pruner: str = setting(
        "none",
        "The rule that drops weak trials, after a ninth and after a third of their steps.",
        choices=("halving", "median", "none"),
    )
    confirm: int = setting(
        3, "This many of the best trials are run again on fresh seeds. 0 runs none.", low=0, high=20
    )
    confirm_seeds: int = setting(3, "The number of those fresh seeds.", low=2, high=100)
    n_jobs: int | None = setting(
        None,
        "The trials that are launched together. Null fills the cores, and is 2 on Slurm.",
        low=1,
    )
    sampler: dict[str, Any] = setting(
        {}, "The arguments of Optuna's sampler, which hydra/sweeper/sampler chooses."
    )
    storage: str | None = setting(
        None, "The URL of the study's database. Null is study.db in the sweep's folder."
    )
    study_name: str | None = setting(None, "The study's name in the database. Null is rl_runner.")
    direction: str = setting(
        "maximize",
        "This has no effect, because a higher score is always better.",
        choices=("maximize", "minimize"),
    )
    max_failure_rate: float = setting(
        0.0,
        "The search ends if the launcher itself fails in more than this share of a batch's jobs.",
        low=0,
        high=1,
    )
    params: dict[str, Any] | None = setting(
        None, "The space, as keys with the values that the command line would give them."
    )
    custom_search_space: str | None = setting(
        None, "A function MODULE.NAME, which takes (config, trial) and suggests further keys."
    )

    def __post_init__(self) -> None:
        check_job_count((self.n_trials or 0) * self.seeds)
        if not self.sampler.get("_target_") and self.sampler:
            raise UserError("hydra.sweeper.sampler needs the _target_ of one of Optuna's samplers.")

    @property
    def most_trials(self) -> int:
        return self.n_trials or (MOST_JOBS // self.seeds if self.timeout else USUAL_TRIALS)


def check_job_count(count: int) -> None:
    if count > MOST_JOBS:
        raise UserError(
            f"A sweep may have at most {MOST_JOBS:,} jobs, and this one has {count:,}. Sweep "
            "fewer values, or split it into several sweeps."
        )
