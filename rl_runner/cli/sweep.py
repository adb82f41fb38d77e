"""`rl-train --multirun`: check every job, then let Hydra's sweeper and launcher run them."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig

from rl_runner.cli.api import train_command
from rl_runner.cli.compose import complete, compose, forced
from rl_runner.cli.display import train_with_display
from rl_runner.cli.locations import CONF
from rl_runner.cli.overrides import read_overrides
from rl_runner.errors import UserError
from rl_runner.run.folder import RunFolder
from rl_runner.run.machine import choose_device
from rl_runner.run.plan import plan_new_run


def run_sweep(arguments: Sequence[str], config_dir: str | None) -> None:
    overrides = read_overrides(arguments, sweeping=True)
    for override in overrides:
        if override.key_or_group == "resume":
            raise UserError("resume continues one run at a time: leave out --multirun.")
        if override.key_or_group == "out" and override.is_sweep_override():
            raise UserError("In a sweep, `out` is one folder, and each job gets its own inside it.")
    for job in _jobs(overrides):
        composed = compose(read_overrides(job), config_dir)
        choose_device(complete(composed).device)
        RunFolder(Path(composed.hydra.sweep.dir)).check_free()

    def run_job(composed: DictConfig) -> float | None:
        return _run_job(composed, config_dir)

    flags = ["--config-dir", config_dir] if config_dir else []
    sys.argv[1:] = ["--multirun", *flags, *map(forced, overrides)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors come back here, to become exit codes
    try:
        hydra.main(str(CONF), "train", version_base="1.3")(run_job)()
    except HydraException as error:
        raise UserError(str(error)) from None
    except OSError as error:
        raise UserError(f"Cannot write to {error.filename}: {error.strerror}.") from None


def _jobs(overrides: Sequence[Override]) -> Iterator[tuple[str, ...]]:
    def choices(override: Override) -> list[str]:
        if not override.is_sweep_override():
            return [str(override.input_line)]
        if not override.is_discrete_sweep():
            raise UserError(f"{override.input_line} is not a list of values, such as 1,2,3.")
        key = override.get_key_element()
        return [f"{key}={value}" for value in override.sweep_string_iterator()]

    return product(*map(choices, overrides))


def _run_job(composed: DictConfig, config_dir: str | None) -> float | None:
    """Returns the score, which is what a sweeper maximises."""
    job = HydraConfig.get()
    folder = Path(job.sweep.dir, str(job.sweep.subdir))
    arguments = [argument.removeprefix("++") for argument in job.overrides.task]
    config = replace(complete(composed), out=str(folder))
    try:
        summary = train_with_display(plan_new_run(config, train_command(arguments, config_dir)))
    except UserError:
        with suppress(OSError):
            folder.rmdir()  # Hydra made it; it goes only if it is still empty
        raise
    return summary["eval"] and summary["eval"]["score"]
