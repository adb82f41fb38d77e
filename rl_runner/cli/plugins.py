"""Hydra's launchers and its Optuna sweeper, with the defaults that suit a training run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from rl_runner.backends import machine
from rl_runner.cli.locations import CONF
from rl_runner.cli.overrides import read_overrides, text_override
from rl_runner.errors import UserError


class Plugins:
    def __init__(self, composed: DictConfig, overrides: Sequence[Override]) -> None:
        self.composed, self.overrides = composed, overrides
        self.launcher, self.sweeper = composed.hydra.launcher, composed.hydra.sweeper
        self.searches = "Optuna" in self.sweeper._target_
        self.on_cluster = "Slurm" in self.launcher._target_
        self.in_parallel = "Joblib" in self.launcher._target_

    def search_space(self) -> list[Override]:
        """Those in hydra.sweeper.params, or a ready one if a search names none of its own."""
        space: Any = self.sweeper.get("params") or {}
        if self.searches and not space and not any(o.is_sweep_override() for o in self.overrides):
            path = CONF / "search" / f"{self.composed.algo.kind}.yaml"
            if not path.exists():
                raise UserError(
                    f"There is no ready search space for algo={self.composed.algo.kind}. Give one, "
                    "as in 'algo.learning_rate=tag(log,interval(1e-4,1e-2))'."
                )
            space = yaml.safe_load(path.read_text("utf-8"))
        return read_overrides([f"{key}={values}" for key, values in space.items()], sweeping=True)

    def side_by_side(self) -> int:
        """How many jobs this machine may run at once. By default, as many as have their threads."""
        if not self.in_parallel:
            return 1
        asked, cores = self.launcher.n_jobs, machine.usable_cores()
        if asked == -1:
            return max(cores // (self.composed.get("threads") or 1), 1)
        return asked if asked > 0 else max(cores + 1 + asked, 1)

    def sharing(self, jobs: int) -> int:
        return min(self.side_by_side(), self.sweeper.n_trials if self.searches else jobs)

    def first_trial(self, folder: Path) -> int:
        numbers = [int(path.name) for path in folder.glob("*") if path.name.isdigit()]
        return max(numbers) + 1 if self.searches and numbers else 0

    def defaults(self, folder: Path) -> list[str]:
        """Overrides for each key that the user left at its plug-in's own default."""
        changes: dict[str, tuple[Any, Any]] = {}  # by key: the plug-in's default, and ours
        if self.in_parallel:
            changes["launcher.n_jobs"] = -1, self.side_by_side()
        if "max_num_timeout" in self.launcher:
            changes["launcher.max_num_timeout"] = 0, 100
        if self.searches:
            changes["sweeper.storage"] = None, f"sqlite:///{folder.resolve() / 'study.db'}"
            changes["sweeper.study_name"] = None, "rl_runner"
            if not self.on_cluster:
                changes["sweeper.n_jobs"] = 2, self.side_by_side()
        said = {override.key_or_group for override in self.overrides}
        arguments = ["hydra.sweeper.direction=maximize"] * self.searches
        if self.sweeper.get("params"):  # `search_space` has made them overrides
            arguments.append("hydra.sweeper.params=null")
        for key, (theirs, ours) in changes.items():
            section, name = key.split(".")
            if f"hydra.{key}" not in said and self.composed.hydra[section][name] == theirs:
                spelt = text_override if isinstance(ours, str) else "{}={}".format
                arguments.append(spelt(f"hydra.{key}", ours))
        return arguments
