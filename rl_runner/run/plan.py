"""What a training command is about to do: start a run in a new folder, or continue an old one."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_runner.errors import UserError
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.checkpoints.migrations import read_config
from rl_runner.run.checkpoints.trust import check_trust
from rl_runner.run.config import RunConfig, changed
from rl_runner.run.output.atomic import latest
from rl_runner.run.output.folder import RunFolder, new_folder_name, open_checkpoint
from rl_runner.settings import flatten, walk


@dataclass
class Plan:
    config: RunConfig
    folder: RunFolder
    command: str
    checkpoint: Checkpoint | None = None  # A resumed run starts from this one.
    changes: list[str] = field(default_factory=list)  # They are made to that checkpoint's config.
    environment: dict[str, str] = field(default_factory=dict)  # These variables are set meanwhile.
    pause_at: int | None = None  # A search has the run evaluate, save and return at this step.
    heading: str = ""  # This says which of a sweep's jobs it is.
    early_log: list[str] = field(default_factory=list)  # The warnings logged while planning.


def plan_new_run(config: RunConfig, command: str) -> Plan:
    folder = RunFolder(
        Path(config.out).expanduser() if config.out else new_folder_name(config.title)
    )
    folder.check_free()
    return Plan(config, folder, command)


@dataclass
class RecordedJob:
    """The run that the folder of a sweep's job holds already."""

    folder: RunFolder
    command: str
    config: RunConfig
    finished: bool

    def refuse_changes(self, asked: Mapping[str, Any]) -> None:
        """Raise a UserError if a value, given by its dotted key, is not the recorded one."""
        recorded = flatten(self.config.to_dict())
        for key, value in asked.items():
            # A run may record a relative path as an absolute one.
            as_path = os.path.realpath(os.path.expanduser(str(value)))  # noqa: PTH111 (it never raises)
            if recorded.get(key) not in (value, as_path):
                raise UserError(
                    f"{self.folder.path} already holds a run with {key}={recorded.get(key)}, and "
                    f"this sweep's job there has {value}. Nothing is ever overwritten: choose "
                    "another `out`."
                )


def recorded_job(folder: RunFolder) -> RecordedJob | None:
    """Read what a job's folder holds. A finished job needs no checkpoint, so it may be pruned."""
    summary = folder.read_summary()
    if summary.get("status") == "finished":
        config = RunConfig.from_dict(read_config(latest(folder.config)))
        return RecordedJob(folder, str(summary.get("command")), config, finished=True)
    if not folder.last.exists():
        return None
    _, checkpoint = open_checkpoint(folder.last, prefer="last")
    config = RunConfig.from_dict(checkpoint.config)
    return RecordedJob(folder, checkpoint.state["commands"][0], config, finished=False)


def plan_job(config: RunConfig, folder: RunFolder, command: str) -> Plan:
    """Continue the run in a job's folder, whose config this must be, or else start a new one."""
    if folder.last.exists():
        return Plan(config, folder, command, open_checkpoint(folder.last, prefer="last")[1])
    if folder.checkpoints.is_dir() and not any(folder.checkpoints.glob("*.safetensors")):
        shutil.rmtree(folder.checkpoints)  # The job was killed during its first save.
    if folder.checkpoints.exists():
        raise UserError(
            f"{folder.path} holds an unfinished run with no {folder.last.name}, so it cannot be "
            "resumed. Delete the folder to train this job afresh."
        )
    folder.check_free()
    return Plan(config, folder, command)


def plan_resume(source: str, overrides: Mapping[str, Any], command: str) -> Plan:
    path, checkpoint = open_checkpoint(source, prefer="last")
    folder = RunFolder(path.parent.parent if path.parent.name else path.resolve().parent.parent)
    if "agent" not in checkpoint.state or path.resolve().parent.name != "checkpoints":
        raise UserError(
            f"{path} is not the last or a numbered checkpoint in a run's folder, so it cannot be "
            f"resumed. Name the run folder, or start a new run with init_from={path}."
        )
    trust = overrides.get("trust") is True
    check_trust(path, checkpoint.config, trust)
    values = checkpoint.config | {"trust": trust}  # A file cannot vouch for the code that it names.
    stored = RunConfig.from_dict(values, trusted=True)
    config = RunConfig.from_dict(changed(values, overrides), trusted=True)
    changes = _changes(stored, config, folder)
    if config.steps != stored.steps and config.steps < checkpoint.steps:
        raise UserError(
            f"steps={config.steps} is the new total, and the run has already taken "
            f"{checkpoint.steps}. Give a larger one."
        )
    return Plan(config, folder, command, checkpoint, changes)


def _changes(stored: RunConfig, config: RunConfig, folder: RunFolder) -> list[str]:
    before = {key: value for key, _, value in walk(stored)}
    changes = []
    for key, entry, value in walk(config):
        if value == before.get(key):
            continue
        shapes_run = key.startswith(("network.", "encoder.", "env.")) and not entry.metadata.get(
            "changeable"
        )
        if shapes_run or entry.metadata.get("fixed"):
            raise UserError(
                f"{key} cannot change in a resumed run, where it is {before.get(key)}. To go on "
                f"from these weights with other settings, use init_from={folder.path}."
            )
        changes.append(f"{key} from {before[key]} to {value}")
    return changes
