"""Hydra's launchers and its Optuna sweeper, with the defaults that suit a training run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from rl_runner.backends import machine
from rl_runner.cli.overrides import read_overrides, text_override
from rl_runner.errors import UserError
from rl_runner.yaml_files import read_yaml


class Plugins:
    def __init__(self, composed: DictConfig, overrides: Sequence[Override]) -> None:
        self.composed, self.overrides = composed, overrides
        self.launcher, self.sweeper = composed.hydra.launcher, composed.hydra.sweeper
        self.searches = "Optuna" in self.sweeper._target_
        self.on_cluster = "Slurm" in self.launcher._target_
        self.in_parallel = "Joblib" in self.launcher._target_

    def search_space(self, folders: Sequence[Path]) -> list[Override]:
        """Return hydra.sweeper.params, or a ready space if a search names none of its own."""
        space: Any = self.sweeper.get("params") or {}
        if self.searches and not space and not any(o.is_sweep_override() for o in self.overrides):
            paths = [folder / "search" / f"{self.composed.algo.kind}.yaml" for folder in folders]
            if not (found := [path for path in paths if path.is_file()]):
                raise UserError(
                    f"There is no ready search space for algo={self.composed.algo.kind}. Give one, "
                    "as in 'algo.learning_rate=tag(log,interval(1e-4,1e-2))'."
                )
            space = read_yaml(found[-1])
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
        return min(self.side_by_side(), self.sweeper.n_trials if self.searches else jobs)

    def first_trial(self, folder: Path) -> int:
        numbers = [int(path.name) for path in folder.glob("*") if path.name.isdigit()]
        return max(numbers) + 1 if self.searches and numbers else 0

    def defaults(self, folder: Path) -> list[str]:
        """Return overrides for the keys that the user left at a plug-in's own default."""
        changes: dict[str, tuple[Any, Any]] = {}  # Each holds their default, then ours.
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
        if self.composed.hydra.job.chdir:
            arguments.append("hydra.job.chdir=false")
        if self.sweeper.get("params"):  # `search_space` has turned these into overrides.
            arguments.append("hydra.sweeper.params=null")
        for key, (theirs, ours) in changes.items():
            section, name = key.split(".")
            if f"hydra.{key}" not in said and self.composed.hydra[section][name] == theirs:
                spelt = text_override if isinstance(ours, str) else "{}={}".format
                arguments.append(spelt(f"hydra.{key}", ours))
        return arguments
