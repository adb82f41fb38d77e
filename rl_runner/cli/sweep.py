"""`rl-train --multirun`: check every job, have Hydra's plug-ins run them, and rank them."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins as HydraPlugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from rl_runner.backends.machine import choose_device
from rl_runner.cli.compose import compose, config_mistakes, new_loader
from rl_runner.cli.display import counted, showing_warnings
from rl_runner.cli.grid import check_job_count, extremes, grid
from rl_runner.cli.hydra_keys import check_hydra_keys
from rl_runner.cli.interpolation import current_hydra_config
from rl_runner.cli.job_process import end_job_process
from rl_runner.cli.overrides import read_overrides, text_override
from rl_runner.cli.plugins import Plugins
from rl_runner.cli.ranking import print_ranking, print_unscored
from rl_runner.cli.sweep_job import Job
from rl_runner.errors import RunError, UserError
from rl_runner.report.comparison import compare
from rl_runner.report.outputs import number
from rl_runner.report.runs import Run, read_runs
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.plan import recorded_job
from rl_runner.user_code import import_user_module


def run_sweep(arguments: Sequence[str], config_dir: str | None) -> None:
    loader, overrides = new_loader(config_dir), read_overrides(arguments, sweeping=True)
    for override in overrides:
        override.config_loader = loader  # It lists the choices that glob() matches.
        if override.key_or_group == "resume":
            raise UserError("To continue a sweep, run its command again with the same `out`.")
        if override.key_or_group == "out" and override.is_sweep_override():
            raise UserError("In a sweep, `out` is one folder, and each job gets its own inside it.")
    with config_mistakes(), showing_warnings():
        first = compose(loader, read_overrides(extremes(overrides)[0]))
        check_hydra_keys(first.hydra, overrides, sweeping=True)
        plugins = Plugins(first, overrides)
        with current_hydra_config(first):
            folder = Path(first.hydra.sweep.dir)
        overrides = _last_of_each([*plugins.search_space(loader.folders), *overrides])
    RunFolder(folder).check_free(for_sweep=True)
    if plugins.searches:
        check_job_count(plugins.sweeper.n_trials)
    jobs = extremes(overrides) if plugins.searches else grid(overrides)
    job = Job(loader, plugins.sharing(len(jobs)), plugins.first_trial(folder), plugins.on_cluster)
    ours = read_overrides([text_override("hydra.sweep.dir", folder), *plugins.defaults(folder)])
    master = compose(loader, [*overrides, *ours], RunMode.MULTIRUN)
    for index, typed in enumerate(counted(jobs, "Checking job")):
        _check(job, compose(loader, read_overrides(typed)), index, folder, plugins)

    try:
        _launch(job, master, folder)
    except (KeyboardInterrupt, RunError):
        again = shlex.quote(text_override("hydra.sweep.dir", folder))
        print(f"To continue the sweep, run the same command with {again}")
        raise
    finally:
        end_job_process()
    _conclude(folder, plugins.searches, job.first_trial)


def _last_of_each(overrides: Sequence[Override]) -> list[Override]:
    return list({(o.key_or_group, o.package): o for o in overrides}.values())


def _check(job: Job, composed: DictConfig, index: int, sweep: Path, plugins: Plugins) -> None:
    composed.hydra.job.num = composed.hydra.job.id = index
    with config_mistakes(), current_hydra_config(composed):
        folder = RunFolder(sweep / str(composed.hydra.sweep.subdir))
    try:
        recorded = None if plugins.searches else recorded_job(folder)
    except UserError:
        return  # The folder is damaged. That fails this job when its turn comes, and no other.
    config = job.config(composed, composed.hydra, recorded)
    if not plugins.on_cluster:
        choose_device(config.device)
    if plugins.searches and not config.eval.episodes:
        raise UserError("A search maximises the evaluation score, so eval.episodes cannot be 0.")


def _launch(job: Job, master: DictConfig, folder: Path) -> None:
    """Do what Hydra's `multirun` does, with our loader and without checking every job again."""
    for callback in master.hydra.callbacks.values():
        import_user_module(str(callback.get("_target_")).partition(".")[0])
    master.hydra.mode = RunMode.MULTIRUN
    try:
        callbacks = Callbacks(master)
        folder.mkdir(parents=True, exist_ok=True)  # A study's database is opened first.
        callbacks.on_multirun_start(config=master, config_name="train")
        sweeper = HydraPlugins.instance().instantiate_sweeper(
            config=master, hydra_context=HydraContext(job.loader, callbacks), task_function=job
        )
        sweeper.validate_batch_is_legal = lambda batch: None  # type: ignore[method-assign]
        sweeper.sweep(OmegaConf.to_container(master.hydra.overrides.task))  # type: ignore[arg-type]
        callbacks.on_multirun_end(config=master, config_name="train")
    except HydraException as error:
        raise UserError(str(error)) from None
    except OSError as error:
        raise UserError(f"Cannot write to {error.filename}: {error.strerror}.") from None
    except Exception as error:  # Each launcher has its own kinds of error.
        cause = " ".join(str(error).split()[:60])
        raise RunError(f"The launcher failed. {type(error).__name__}: {cause}") from None


def _conclude(folder: Path, searched: bool, first_trial: int) -> None:
    runs = read_runs([folder])
    if searched:
        print("\nTrials are ranked by their selection score, so the final episodes stay unseen.")
    print_ranking(compare([_as_selected(run) for run in runs] if searched else runs))
    print_unscored(runs)
    scored = [run for run in runs if run.score is not None]
    if scored:
        print(f"\nFor curves and metrics: {shlex.join(['rl-report', str(folder)])}")
    if searched and scored:
        best = max(scored, key=Run.selection_score)
        print(f"The best trial is {best.path}, whose final score is {number(best.score)}.")
        print(f"To repeat it:\n{best.command}")
    # An earlier command has answered for the earlier trials of a search.
    earlier = {str(trial) for trial in range(first_trial)}
    runs = [run for run in runs if run.path.name not in earlier]
    if failed := [run for run in runs if run.status != "finished"]:
        mistakes = all(not run.task and run.status == "failed" for run in runs)
        raise (UserError if mistakes else RunError)(f"{len(failed)} of {len(runs)} jobs failed.")


def _as_selected(run: Run) -> Run:
    return run if run.score is None else replace(run, score=run.selection_score())
