"""`rl-train --multirun`: check every job, have Hydra's plug-ins run them, and rank them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins as HydraPlugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from rl_runner.backends.machine import choose_device
from rl_runner.cli import shell
from rl_runner.cli.compose import compose, config_mistakes, forced, new_loader
from rl_runner.cli.display import counted, showing_warnings
from rl_runner.cli.grid import extremes, grid
from rl_runner.cli.hydra_keys import check_hydra_keys
from rl_runner.cli.interpolation import current_hydra_config
from rl_runner.cli.job_process import end_job_process
from rl_runner.cli.overrides import last_of_each, read_overrides, text_override
from rl_runner.cli.plugins import Plugins
from rl_runner.cli.ranking import print_ranking, print_unscored, raise_if_failed
from rl_runner.cli.sweep_job import Job
from rl_runner.errors import RunError, UserError
from rl_runner.report.comparison import compare
from rl_runner.report.runs import read_runs
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.plan import recorded_job
from rl_runner.run.ranks.followers import check_division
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
        overrides = last_of_each([*plugins.search_space(loader.folders), *overrides])
    RunFolder(folder).check_free(for_sweep=True)
    jobs = extremes(overrides) if plugins.search else grid(overrides)
    job = Job(loader, plugins.sharing(len(jobs)), len(jobs), plugins.on_cluster)
    ours = read_overrides([text_override("hydra.sweep.dir", folder), *plugins.defaults()])
    master = compose(loader, [*overrides, *ours], RunMode.MULTIRUN)
    for index, typed in enumerate(counted(jobs, "Checking job")):
        _check(job, compose(loader, read_overrides(typed)), index, folder, plugins)

    if plugins.search:
        _search(job, master, folder, plugins, overrides)
        return
    with _launching(job, master, folder) as tools:
        sweeper = HydraPlugins.instance().instantiate_sweeper(**tools)
        sweeper.validate_batch_is_legal = lambda batch: None  # type: ignore[method-assign]
        sweeper.sweep(OmegaConf.to_container(master.hydra.overrides.task))  # type: ignore[arg-type]
    runs = read_runs([folder])
    print_ranking(compare(runs))
    print_unscored(runs)
    if any(run.score is not None for run in runs):
        print(f"\nFor curves and metrics: {shell.join(['rl-report', folder])}")
    raise_if_failed(runs)


def _search(
    job: Job, master: DictConfig, folder: Path, plugins: Plugins, overrides: Sequence[Override]
) -> None:
    # These import Optuna, which is an extra.
    from rl_runner.cli.search import Dispatcher, print_answer
    from rl_runner.search.answer import conclude
    from rl_runner.search.trials import Search

    def locate(typed: Sequence[str], number: int) -> tuple[str, int]:
        composed = compose(job.loader, read_overrides([*master.hydra.overrides.hydra, *typed]))
        return _subfolder(composed, number), int(composed.get("seed") or 0)

    assert plugins.search
    swept = {forced(o).partition("=")[0]: o for o in overrides if o.is_sweep_override()}
    fixed = [forced(o) for o in overrides if not o.is_sweep_override()]
    fixed = [word for word in fixed if not word.lstrip("+~").startswith("hydra")]
    search = Search(plugins.search, swept, fixed, folder, locate)
    with showing_warnings(), RunFolder(folder).locked():
        search.open()
        with _launching(job, master, folder) as tools:
            OmegaConf.save(master, RunFolder(folder).sweep_config)
            launcher = HydraPlugins.instance().instantiate_launcher(**tools)
            dispatcher = Dispatcher(launcher, plugins.search.max_failure_rate)
            search.run(dispatcher, plugins.trials_at_once(), master)
            answer = conclude(search, dispatcher)
        if answer.ranked:
            print_answer(answer, folder, fixed, job.loader.config_dir)
    print_unscored(answer.runs)
    raise_if_failed(answer.runs)


def _subfolder(composed: DictConfig, number: int) -> str:
    composed.hydra.job.num = composed.hydra.job.id = number
    with config_mistakes(), current_hydra_config(composed):
        return str(composed.hydra.sweep.subdir)


def _check(job: Job, composed: DictConfig, index: int, sweep: Path, plugins: Plugins) -> None:
    folder = RunFolder(sweep / _subfolder(composed, index))
    try:
        recorded = None if plugins.search else recorded_job(folder)
    except UserError:
        return  # The folder is damaged. That fails this job when its turn comes, and no other.
    config = job.config(composed, composed.hydra, recorded)
    if plugins.on_cluster:
        check_division(config, plugins.launcher.nodes * plugins.launcher.tasks_per_node)
    else:
        choose_device(config.device)
    if plugins.search and not config.eval.episodes:
        raise UserError("A search maximises the evaluation score, so eval.episodes cannot be 0.")


@contextmanager
def _launching(job: Job, master: DictConfig, folder: Path) -> Iterator[dict[str, Any]]:
    """Do what Hydra's `multirun` does around a sweep. Yield the arguments that plug-ins take."""
    for callback in master.hydra.callbacks.values():
        import_user_module(str(callback.get("_target_")).partition(".")[0])
    master.hydra.mode = RunMode.MULTIRUN
    try:
        with _launcher_errors():
            callbacks = Callbacks(master)
            folder.mkdir(parents=True, exist_ok=True)
            callbacks.on_multirun_start(config=master, config_name="train")
            context = HydraContext(job.loader, callbacks)
            yield {"config": master, "hydra_context": context, "task_function": job}
            callbacks.on_multirun_end(config=master, config_name="train")
    except (KeyboardInterrupt, RunError):
        again = shell.join([text_override("hydra.sweep.dir", folder)])
        print(f"To continue the sweep, run the same command with {again}")
        raise
    finally:
        end_job_process()


@contextmanager
def _launcher_errors() -> Iterator[None]:
    try:
        yield
    except (UserError, RunError):
        raise
    except HydraException as error:
        raise UserError(str(error)) from None
    except OSError as error:
        raise UserError(f"Cannot write to {error.filename}: {error.strerror}.") from None
    except Exception as error:  # Each launcher has its own kinds of error.
        cause = " ".join(str(error).split()[:60])
        raise RunError(f"The launcher failed. {type(error).__name__}: {cause}") from None
