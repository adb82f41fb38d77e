"""`rl-train --multirun`: check every job, have Hydra's plug-ins run them, and rank them."""

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import hydra
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from rl_runner.backends.machine import choose_device
from rl_runner.cli.compose import complete, compose, forced
from rl_runner.cli.locations import CONF
from rl_runner.cli.overrides import read_overrides, text_override
from rl_runner.cli.plugins import Plugins
from rl_runner.cli.ranking import print_ranking, print_unscored
from rl_runner.cli.sweep_job import Job
from rl_runner.errors import RunError, UserError
from rl_runner.report.comparison import compare
from rl_runner.report.runs import read_runs
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.plan import plan_job


def run_sweep(arguments: Sequence[str], config_dir: str | None) -> None:
    overrides = read_overrides(arguments, sweeping=True)
    for override in overrides:
        if override.key_or_group == "resume":
            raise UserError("To continue a sweep, run its command again with the same `out`.")
        if override.key_or_group == "out" and override.is_sweep_override():
            raise UserError("In a sweep, `out` is one folder, and each job gets its own inside it.")
    first = compose(read_overrides([_choices(override)[0] for override in overrides]), config_dir)
    plugins, folder = Plugins(first, overrides), Path(first.hydra.sweep.dir)
    RunFolder(folder).check_free(for_sweep=True)
    overrides = _last_of_each([*plugins.search_space(), *overrides])
    jobs = _jobs(overrides, plugins.searches)
    for number, job in enumerate(jobs):
        _check(compose(read_overrides(job), config_dir), number, folder, plugins)

    ours = [text_override("hydra.sweep.dir", folder), *plugins.defaults(folder)]
    flags = ["--config-dir", config_dir] if config_dir else []
    sys.argv[1:] = ["--multirun", *flags, *map(forced, overrides), *ours]
    try:
        _launch(Job(config_dir, plugins.sharing(len(jobs)), plugins.first_trial(folder)), folder)
    except (KeyboardInterrupt, RunError):
        again = shlex.quote(text_override("hydra.sweep.dir", folder))
        print(f"To continue the sweep, run the same command with {again}")
        raise
    _conclude(folder, plugins.searches)


def _choices(override: Override) -> list[str]:
    """Each value that an override sweeps, or the two ends of an interval."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    key, sweep = override.get_key_element(), override.value()
    if isinstance(sweep, IntervalSweep):
        return [f"{key}={sweep.start}", f"{key}={sweep.end}"]
    if not override.is_discrete_sweep() or not (values := list(override.sweep_string_iterator())):
        raise UserError(f"{override.input_line} is not a list of values, such as 1,2,3.")
    return [f"{key}={value}" for value in values]


def _last_of_each(overrides: Sequence[Override]) -> list[Override]:
    return list({(o.key_or_group, o.package): o for o in overrides}.values())


def _jobs(overrides: Sequence[Override], searching: bool) -> list[Sequence[str]]:
    """Every job of a grid, in Hydra's order. For a search, the two extreme ones."""
    choices = list(map(_choices, overrides))
    if searching:
        return [[values[end] for values in choices] for end in (0, -1)]
    for override in overrides:
        if override.is_interval_sweep():
            raise UserError(
                f"{override.input_line} is no list of values: add hydra/sweeper=optuna."
            )
    return list(product(*choices))


def _check(composed: DictConfig, number: int, sweep: Path, plugins: Plugins) -> None:
    config = complete(composed)
    if not plugins.on_cluster:
        choose_device(config.device)
    config.env.prepare()
    if not plugins.searches:
        composed.hydra.job.num = number
        with suppress(OmegaConfBaseException):  # a name that only the job knows, which checks again
            plan_job(config, RunFolder(sweep / str(composed.hydra.sweep.subdir)), "")
    elif not config.eval.episodes:
        raise UserError("A search maximises the evaluation score, so eval.episodes cannot be 0.")


def _launch(job: Job, folder: Path) -> None:
    def run_job(composed: DictConfig) -> float:  # Hydra asks for a plain function
        return job.run(composed)

    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors come back here, to become exit codes
    try:
        folder.mkdir(parents=True, exist_ok=True)  # a study's database is opened first
        hydra.main(str(CONF), "train", version_base="1.3")(run_job)()
    except HydraException as error:
        raise UserError(str(error)) from None
    except OSError as error:
        raise UserError(f"Cannot write to {error.filename}: {error.strerror}.") from None
    except Exception as error:  # each launcher has its own kinds, for a job that was killed
        cause = " ".join(str(error).split()[:60])
        raise RunError(f"The launcher failed. {type(error).__name__}: {cause}") from None


def _conclude(folder: Path, searched: bool) -> None:
    runs = read_runs([folder])
    print_ranking(compare(runs))
    print_unscored(runs)
    scored = [run for run in runs if run.score is not None]
    if scored:
        print(f"\nFor curves and metrics: {shlex.join(['rl-report', str(folder)])}")
    if searched and scored:
        best = max(scored, key=lambda run: run.score or 0)
        print(f"The best trial is {best.path}. To repeat it:\n{best.command}")
    elif failed := [run for run in runs if run.status != "finished"]:
        mistakes = all(not run.task and run.status == "failed" for run in runs)
        raise (UserError if mistakes else RunError)(f"{len(failed)} of {len(runs)} jobs failed.")
