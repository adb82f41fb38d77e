"""Hydra's own keys. Those that a command would not act on are refused, and never ignored."""

import logging
from collections.abc import Sequence

from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig

from rl_runner.errors import UserError

log = logging.getLogger(__name__)

# One YAML file may serve both runs and sweeps, so these are refused only on the command line.
FOR_SWEEPS = ("hydra.sweep", "hydra.launcher")
FOR_RUNS = ("hydra.run.",)
FOR_NEITHER = ("hydra.help", "hydra.hydra_help", "hydra.runtime", "hydra.job.id", "hydra.job.num")


def check_hydra_keys(hydra: DictConfig, overrides: Sequence[Override], sweeping: bool) -> None:
    only_sweeps = "acts only on a sweep: use rl-train --multirun."
    for override in overrides:
        key, typed = override.key_or_group.replace("/", "."), override.input_line
        if key.startswith(FOR_NEITHER):
            raise UserError(f"{typed} has no effect on rl-train, so leave it out.")
        if key.startswith(FOR_RUNS) and sweeping:
            raise UserError(f"{typed} has no effect on a sweep. Name its folder with out=FOLDER.")
        if key.startswith(FOR_SWEEPS) and not sweeping:
            raise UserError(f"{typed} {only_sweeps}")
    if not sweeping:
        asked = {
            "hydra.callbacks": hydra.callbacks,
            "hydra.output_subdir": hydra.output_subdir,
            "hydra.verbose": hydra.verbose,
            "hydra.mode=MULTIRUN": hydra.mode == RunMode.MULTIRUN,
        }
        for key in filter(asked.get, asked):
            raise UserError(f"{key} {only_sweeps}")
    if hydra.job_logging.get("handlers"):
        raise UserError("hydra.job_logging has no effect, since a run logs to its own train.log.")
    if hydra.job.chdir:
        log.warning(
            "hydra.job.chdir is not applied. Paths are read from the current folder, and a run "
            "writes only in its own."
        )
