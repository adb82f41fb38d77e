"""The log writers for MLflow and for Weights & Biases.

A stored run may use them without trust, so no key of theirs names a server or an account. Those
come from each library's own environment variables.
"""

import logging
import re
import secrets
import time
from abc import ABC, abstractmethod
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from filelock import FileLock

from rl_runner.errors import UserError, require_extra
from rl_runner.run.output.atomic import append, read_latest, write_atomically
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.output.logs import Row
from rl_runner.settings import flatten
from rl_runner.user_code import blaming

log = logging.getLogger(__name__)

LONGEST_MLFLOW_NAME = 200
WANDB_EXIT_CODES = {"finished": 0, "paused": 0, "interrupted": 255}  # It shows 255 as "killed".


class Tracker(ABC):
    """A file in the run folder keeps the tracker's id of the run, so a resume adds to that run."""

    extra: str  # This names the writer, its extra and its library.

    def __init__(self, folder: Path, config: dict[str, Any], run_name: Any) -> None:
        self.folder, self.id_file = RunFolder(folder), folder / f"{self.extra}_run_id.txt"
        stored = read_latest(self.id_file).decode(errors="replace").strip()
        self.stored_id = stored if stored.isalnum() else None
        env = config["env"]
        is_named = env.get("name") != env.get("kind") or not env.get("id")
        task = env.get("name") if is_named else env["id"].rpartition(":")[2]
        self.group = f"{config['algo']['kind']}_{config['network']['kind']}_{task}"
        # The jobs of a sweep may share a seed, and their folders are numbered.
        job = f"_job{folder.name}" if self.folder.job.exists() else ""
        self.name = str(run_name or f"{self.group}_seed{config['seed']}") + job

    @classmethod
    def check(cls, **_keys: Any) -> None:
        """Refuse what cannot work, before the run has a folder."""
        require_extra(f"writer={cls.extra}", cls.extra, cls.extra)

    def remember(self, run_id: str) -> None:
        write_atomically(self.id_file, f"{run_id}\n".encode())

    @abstractmethod
    def end(self, status: str, steps: int, final: Row) -> None:
        """Record how the run ended. `final` has the best checkpoint's result, if it was scored."""

    def close(self) -> None:
        summary = self.folder.read_summary()
        status = summary.get("status", "failed")
        result = (summary.get("eval") if status == "finished" else None) or {}
        values = {key: result.get(key) for key in ("score", "return_mean", "return_std")}
        values |= result.get("metrics", {})
        final = {f"final/{key}": value for key, value in values.items() if value is not None}
        try:
            self.end(status, summary.get("steps", 0), final)
        except Exception as error:  # The run folder is complete, so the run has not failed.
            log.warning("writer=%s could not record the end of the run: %s", self.extra, error)


class MlflowWriter(Tracker):
    extra = "mlflow"

    @classmethod
    def check(cls, experiment: Any = None, **_keys: Any) -> None:
        super().check()
        if not (isinstance(experiment, str) and experiment):
            raise UserError(f"writer.experiment must be a name, not {experiment!r}.")
        from mlflow import MlflowClient, get_tracking_uri

        # The first client makes a SQLite file's tables, and jobs that do so at once would collide.
        scheme, _, file = get_tracking_uri().partition("?")[0].partition(":///")
        lock = FileLock(f"{unquote(file)}.lock") if scheme == "sqlite" else nullcontext()
        with blaming("Cannot open MLflow's store. Check MLFLOW_TRACKING_URI"), lock:
            found = MlflowClient().get_experiment_by_name(experiment)
        if found and found.lifecycle_stage != "active":
            raise UserError(
                f"MLflow's experiment {experiment} is deleted. Restore it, or give "
                "writer.experiment another name."
            )

    def __init__(self, folder: Path, config: Any, experiment: str, run_name: Any = None) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        super().__init__(folder, config, run_name)
        self.client = client = MlflowClient()
        self.names: dict[str, str] = {}  # It maps our names to those that MLflow is given.
        keys = {self._name(key): str(value) for key, value in flatten(config).items()}
        if earlier := self._earlier_run():
            self.run_id = earlier.info.run_id
            client.update_run(self.run_id, status="RUNNING")
            client.set_tag(self.run_id, "status", "running")
            for key, value in keys.items():  # MLflow lets a tag change, but never a parameter.
                if value != earlier.data.tags.get(f"resumed.{key}", earlier.data.params.get(key)):
                    client.set_tag(self.run_id, f"resumed.{key}", value)
            return
        tags = {"group": self.group, "folder": str(folder)}
        run = client.create_run(self._experiment_id(experiment), run_name=self.name, tags=tags)
        self.run_id = run.info.run_id
        client.log_batch(self.run_id, params=[Param(*pair) for pair in keys.items()])
        self.remember(self.run_id)

    def write(self, step: int, row: Row) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [Metric(self._name(name), value, now, step) for name, value in row.items()]
        # The rows go from a thread, so a slow server does not hold training up.
        self.client.log_batch(self.run_id, metrics=metrics, synchronous=False)

    def end(self, status: str, steps: int, final: Row) -> None:
        self.write(steps, final)
        self.client.set_tag(self.run_id, "status", status)
        ending = {"finished": "FINISHED", "paused": "FINISHED", "interrupted": "KILLED"}
        # This waits for the rows to be sent.
        self.client.set_terminated(self.run_id, ending.get(status, "FAILED"))

    def _name(self, name: str) -> str:
        """Return a distinct name that MLflow accepts, since one bad name loses a whole batch.

        It must be a normal relative path on every system, of at most 250 characters.
        """
        if name not in self.names:
            parts = re.sub(r"[^\w./ -]|^\.", "_", name)[:LONGEST_MLFLOW_NAME].split("/")
            accepted = "/".join(re.sub(r"^$|[. ]$", "_", part) for part in parts)
            while accepted in self.names.values():
                accepted += "_"
            self.names[name] = accepted
        return self.names[name]

    def _earlier_run(self) -> Any:
        from mlflow import MlflowException

        if not self.stored_id:
            return None
        try:
            if (run := self.client.get_run(self.stored_id)).info.lifecycle_stage == "active":
                return run
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        log.warning(
            "MLflow's store at %s has no run %s, so the rows from here on go to a new one.",
            self.client.tracking_uri,
            self.stored_id,
        )
        return None

    def _experiment_id(self, name: str) -> str:
        from mlflow import MlflowException

        if not self.client.get_experiment_by_name(name):
            try:
                return self.client.create_experiment(name)
            except MlflowException as error:  # Another job of a sweep may have just made it.
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
        found: Any = self.client.get_experiment_by_name(name)
        return found.experiment_id


class WandbWriter(Tracker):
    extra = "wandb"

    @classmethod
    def check(cls, project: Any = None, **keys: Any) -> None:
        super().check()
        if not (isinstance(project, str) and re.fullmatch(r"[^/\\#?%:]{1,128}", project)):
            raise UserError(f"writer.project must be a name without /\\#?%:, not {project!r}.")
        for key in ("offline", "system_stats"):
            if not isinstance(keys.get(key, False), bool):
                raise UserError(f"writer.{key} must be true or false, not {keys[key]!r}.")

    def __init__(
        self,
        folder: Path,
        config: Any,
        project: str,
        run_name: Any = None,
        offline: bool = False,
        system_stats: bool = False,
    ) -> None:
        import wandb

        super().__init__(folder, config, run_name)
        run_id, unwatched = self.stored_id or secrets.token_hex(8), not system_stats
        self.run = wandb.init(
            project=project,
            name=self.name,
            group=self.group,
            id=run_id,
            resume="allow" if self.stored_id else None,
            dir=folder,
            mode="offline" if offline else None,
            reinit="create_new",  # A run that the user's own script has open is left alone.
            settings=wandb.Settings(
                console="off",  # Capturing the terminal would break the live display.
                x_disable_stats=unwatched,
                x_disable_machine_info=unwatched,
            ),
        )
        self.run.config.update(config, allow_val_change=True)
        self.run.define_metric("*", step_metric="global_step")
        self.remember(run_id)
        # An offline run cannot ask the server how far it has come, so a file keeps that too.
        self.steps_file = folder / "wandb_steps.txt"
        sent = re.findall(rb"\d+", read_latest(self.steps_file))
        self.sent = max([self.run.step - 1, *map(int, sent)])

    def write(self, step: int, row: Row) -> None:
        """W&B drops a row unless its own step rises, which ours does not after a kill."""
        self.sent = max(step, self.sent + 1)
        append(self.steps_file, f"{self.sent}\n".encode())
        self.run.log({**row, "global_step": step}, step=self.sent, commit=True)

    def end(self, status: str, steps: int, final: Row) -> None:
        self.run.summary.update({**final, "status": status})
        self.run.finish(exit_code=WANDB_EXIT_CODES.get(status, 1))
