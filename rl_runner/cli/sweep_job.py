"""One job of a sweep, in whichever process its launcher runs it."""

import json
import multiprocessing
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from rl_runner.backends import machine
from rl_runner.cli.api import train_command
from rl_runner.cli.compose import complete
from rl_runner.cli.display import train_with_display
from rl_runner.errors import RunError, UserError
from rl_runner.run.output.files import write_output
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.plan import plan_job
from rl_runner.run.signals import REQUEUE, Interrupted

NO_SCORE = -1e30  # a search learns to avoid such trials, where a NaN would teach it nothing


@dataclass
class Job:
    config_dir: str | None
    sharing: int  # jobs that run on this machine at once
    first_trial: int  # a continued search numbers its jobs from 0 again

    def run(self, composed: DictConfig) -> float:
        """Returns the score, which is what a sweeper maximises. A failure ends only this job."""
        hydra = HydraConfig.get()
        name = str(hydra.sweep.subdir)
        name = str(self.first_trial + hydra.job.num) if self.first_trial else name
        folder = RunFolder(Path(hydra.sweep.dir, name))
        arguments = [argument.removeprefix("++") for argument in hydra.overrides.task]
        arguments = [argument for argument in arguments if not argument.startswith("out=")]
        command = train_command(arguments, self.config_dir)

        def record(error: str | None) -> None:
            write_output(folder.job, json.dumps({"command": command, "error": error}).encode())

        record(None)
        try:
            result = self._train(composed, folder, command)["eval"]
        except (UserError, RunError) as error:
            print(f"error in {folder.path}: {error}", file=sys.stderr, flush=True)
            record(str(error))
            return NO_SCORE
        except Interrupted as stop:
            if stop.signal == REQUEUE:
                signal.raise_signal(REQUEUE)  # the run is saved, so the launcher may now have it
            raise
        return result["score"] if result and result["score"] is not None else NO_SCORE

    def _train(self, composed: DictConfig, folder: RunFolder, command: str) -> dict[str, Any]:
        config = complete(composed)
        config.out = str(folder.path)
        share = max(machine.usable_cores() // self.sharing, 1)
        if composed.get("threads") is None and share < (config.threads or machine.usable_cores()):
            config.threads = share
        config.env.prepare()
        plan = plan_job(config, folder, command)
        if plan.checkpoint and (summary := folder.read_summary()).get("status") == "finished":
            print(f"{folder.path} has already finished.", flush=True)
            return summary
        if multiprocessing.get_start_method(allow_none=True) == "loky":
            # Joblib's own method, which a task's workers would look for, and not find.
            multiprocessing.set_start_method("spawn", force=True)
        return train_with_display(plan, label=f"[{folder.path.name}] " * (self.sharing > 1))
