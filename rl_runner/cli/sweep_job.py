"""One job of a sweep, in whichever process its launcher runs it."""

import json
import math
import shlex
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from rl_runner.backends import machine
from rl_runner.cli.arguments import train_command
from rl_runner.cli.compose import complete, said_in
from rl_runner.cli.display import showing_warnings, train_with_display
from rl_runner.cli.job_process import in_job_process
from rl_runner.cli.loader import Loader
from rl_runner.cli.overrides import read_overrides
from rl_runner.cli.streams import forgiving_streams
from rl_runner.errors import Interrupted, RunError, UserError
from rl_runner.run.checkpoints.trust import check_trust, outside_code
from rl_runner.run.config import RunConfig
from rl_runner.run.output.files import write_output
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.plan import RecordedJob, plan_job, recorded_job
from rl_runner.run.ranks import launch
from rl_runner.run.ranks.followers import as_rank
from rl_runner.run.signals import REQUEUE
from rl_runner.search.settings import NO_SCORE
from rl_runner.settings import flatten

MAY_DIFFER = ("out", "threads")


@dataclass
class Job:
    loader: Loader
    sharing: int  # This many jobs run on the machine at once.
    count: int  # The sweep has this many jobs, unless it is a search.
    on_cluster: bool
    # They are counted before the launch, since joblib lowers OMP_NUM_THREADS in its workers.
    cores: int = field(default_factory=lambda: machine.usable_cores())

    def __call__(self, composed: DictConfig) -> float:
        """Return the selection score, which a search maximises. A failure ends only this job."""
        place = launch.by_slurm() if self.on_cluster else None
        score = as_rank(place, partial(self._score, composed))
        return NO_SCORE if score is None else score

    def _score(self, composed: DictConfig) -> float | None:
        hydra: Any = HydraConfig.get()
        folder = RunFolder(Path(hydra.sweep.dir, str(hydra.sweep.subdir)))
        command = train_command(_arguments(hydra), self.loader.config_dir)

        def record(error: str | None) -> None:
            write_output(folder.job, json.dumps({"command": command, "error": error}).encode())

        with forgiving_streams(), showing_warnings():
            try:
                record(None)
                return self._train(composed, hydra, folder, command).get("selection_score")
            except (UserError, RunError) as error:
                print(f"error in {folder.path}: {error}", file=sys.stderr, flush=True)
                record(str(error))
                return None
            except Interrupted as stop:
                if stop.signal == REQUEUE:
                    signal.raise_signal(REQUEUE)  # The run is saved, so the launcher may have it.
                raise

    def config(
        self, composed: DictConfig, hydra: DictConfig, recorded: RecordedJob | None
    ) -> RunConfig:
        """Return a new job's config, or the recorded one if the user has changed nothing since.

        Defaults and presets may have changed, so a job with the same overrides is compared only
        on what the user's own files say. A job with other overrides has to match in every key.
        """
        values = complete(self.loader, composed, hydra)
        typed = _typed(_arguments(hydra))
        if recorded and typed == _typed(_overrides_in(recorded.command)):
            said, asked = flatten(said_in(composed)), flatten(values)
            keys = [key for key in said if key.endswith(".kind") or self.loader.user_wrote(key)]
            keys = [key for key in keys if key not in typed and asked.get(key) is not None]
        else:
            config = RunConfig.from_dict(values, trusted=True)
            config.env.prepare()
            if not recorded:
                return config
            asked = flatten(config.to_dict())
            keys = [*typed, *asked, *flatten(recorded.config.to_dict())]
        recorded.refuse_changes({key: asked.get(key) for key in keys if key not in MAY_DIFFER})

        stored = recorded.config.to_dict()
        check_trust(recorded.folder.path, stored, values["trust"] is True, own=outside_code(values))
        threads = {"threads": values["threads"]} if composed.get("threads") else {}
        config = RunConfig.from_dict(stored | threads | {"trust": values["trust"]}, trusted=True)
        config.env.prepare()
        return config

    def _train(
        self, composed: DictConfig, hydra: DictConfig, folder: RunFolder, command: str
    ) -> dict[str, Any]:
        recorded = recorded_job(folder)
        config = self.config(composed, hydra, recorded)
        if recorded and recorded.finished:
            print(f"{folder.path} has already finished.", flush=True)
            return folder.read_summary()
        config.out = str(folder.path)
        cores = machine.usable_cores() if self.on_cluster else self.cores
        share = max(cores // self.sharing, 1)
        if composed.get("threads") is None and share < (config.threads or cores):
            config.threads = share
        label = f"[{folder.path.name}] " * (self.sharing > 1)
        place = hydra.job.num if self.sharing > 1 else None
        # A search says which of its trials this is, and where it is to pause.
        trial = hydra.sweeper.get("trial") or {}
        stage = {
            "heading": trial.get("heading", f"Job {hydra.job.num + 1} of {self.count}"),
            "pause_at": math.ceil(trial.get("share", 1) * config.steps),
        }
        train = partial(_train, config.to_dict(), folder, command, label, place, stage)
        return train() if self.on_cluster else in_job_process(train, folder.path)


def _train(
    values: dict[str, Any],
    folder: RunFolder,
    command: str,
    label: str,
    place: int | None,
    stage: dict[str, Any],
) -> dict[str, Any]:
    if place is not None and values["device"] != "cpu":
        machine.take_gpu_in_turn(place)
    plan = plan_job(RunConfig.from_dict(values, trusted=True), folder, command)
    return train_with_display(replace(plan, **stage), label)


def _arguments(hydra: DictConfig) -> list[str]:
    """Return the overrides that would repeat this job as a single run."""
    typed: Any = OmegaConf.to_container(hydra.overrides.task)
    arguments = [argument.removeprefix("++") for argument in typed]
    return [argument for argument in arguments if not argument.startswith("out=")]


def _overrides_in(command: str) -> list[str]:
    words = shlex.split(command)[1:]
    return words[2:] if words[:1] == ["--config-dir"] else words


def _typed(arguments: Sequence[str]) -> dict[str, Any]:
    values = {override.key_or_group: override.value() for override in read_overrides(arguments)}
    return {key: value for key, value in values.items() if key not in MAY_DIFFER}
