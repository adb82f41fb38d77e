"""Hydra's launchers and our search, with the defaults that suit a training run."""

import logging
import math
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from rl_runner.backends import machine
from rl_runner.cli.overrides import read_overrides
from rl_runner.errors import UserError, missing_extra, require_extra
from rl_runner.search.settings import SearchConfig
from rl_runner.settings import parse
from rl_runner.yaml_files import read_yaml

log = logging.getLogger(__name__)

OLDEST_OPTUNA = 4
TARGET = "rl_runner.cli.search"  # This marks the sweeper as ours. Hydra never builds it.


class Plugins:
    def __init__(self, composed: DictConfig, overrides: Sequence[Override]) -> None:
        self.composed, self.overrides = composed, overrides
        self.launcher, self.sweeper = composed.hydra.launcher, composed.hydra.sweeper
        self.search = _search_settings(self.sweeper) if self.sweeper._target_ == TARGET else None
        self.on_cluster = "Slurm" in self.launcher._target_
        self.in_parallel = "Joblib" in self.launcher._target_

    def search_space(self, folders: Sequence[Path]) -> list[Override]:
        """Return hydra.sweeper.params, or a ready space if a search names none of its own."""
        space: Any = self.sweeper.get("params") or {}
        if search := self.search:
            has_own = space or search.custom_search_space
            if not has_own and not any(o.is_sweep_override() for o in self.overrides):
                space = _ready_space(folders, self.composed.algo.kind)
        return read_overrides([f"{key}={values}" for key, values in space.items()], sweeping=True)

    def side_by_side(self) -> int:
        """Return how many jobs may run at once, which by default is as many as fit the cores."""
        if not self.in_parallel:
            return 1
        asked, cores = self.launcher.n_jobs, machine.usable_cores()
        if asked == -1:
            return max(cores // (self.composed.get("threads") or 1), 1)
        return asked if asked > 0 else max(cores + 1 + asked, 1)

    def sharing(self, jobs: int) -> int:
        return self.side_by_side() if self.search else min(self.side_by_side(), jobs)

    def trials_at_once(self) -> int:
        assert self.search
        fitting = math.ceil(self.side_by_side() / self.search.seeds)
        return self.search.n_jobs or (2 if self.on_cluster else fitting)

    def defaults(self) -> list[str]:
        """Return overrides for the keys that the user left at a plug-in's own default."""
        changes: dict[str, tuple[int, int]] = {}  # Each holds their default, then ours.
        if self.in_parallel:
            changes["n_jobs"] = -1, self.side_by_side()
        if "max_num_timeout" in self.launcher:
            changes["max_num_timeout"] = 0, 100
        said = {override.key_or_group for override in self.overrides}
        arguments = ["hydra.job.chdir=false"] * self.composed.hydra.job.chdir
        if self.sweeper.get("params"):  # `search_space` has turned these into overrides.
            arguments.append("hydra.sweeper.params=null")
        for name, (theirs, ours) in changes.items():
            if f"hydra.launcher.{name}" not in said and self.launcher[name] == theirs:
                arguments.append(f"hydra.launcher.{name}={ours}")
        return arguments


def _search_settings(sweeper: DictConfig) -> SearchConfig:
    require_extra("hydra/sweeper=optuna", "optuna", "optuna")
    if int(version("optuna").partition(".")[0]) < OLDEST_OPTUNA:
        raise missing_extra(f"Optuna {version('optuna')} is too old, so a search", "optuna")
    values: Any = OmegaConf.to_container(sweeper, resolve=True)
    del values["_target_"]
    settings = parse(SearchConfig, values, "hydra.sweeper")
    if settings.direction != "maximize":
        log.warning("hydra.sweeper.direction has no effect: a search maximises the score.")
    return settings


def _ready_space(folders: Sequence[Path], algo: str) -> Any:
    paths = [folder / "search" / f"{algo}.yaml" for folder in folders]
    if not (found := [path for path in paths if path.is_file()]):
        raise UserError(
            f"There is no ready search space for algo={algo}. Give one, as in "
            '"algo.learning_rate=tag(log,interval(1e-4,1e-2))".'
        )
    return read_yaml(found[-1])
