"""What a training command is about to do: start a run in a new folder, or continue an old one."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_runner.errors import UserError
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.checkpoints.trust import check_trust
from rl_runner.run.config import RunConfig, changed
from rl_runner.run.output.folder import RunFolder, new_folder_name, open_checkpoint
from rl_runner.settings import walk

CHANGEABLE_TASK_KEYS = ("env.timeout", "env.workers")


@dataclass
class Plan:
    config: RunConfig
    folder: RunFolder
    command: str
    checkpoint: Checkpoint | None = None  # to resume from
    changes: list[str] = field(default_factory=list)  # to that checkpoint's config


def plan_new_run(config: RunConfig, command: str) -> Plan:
    folder = RunFolder(
        Path(config.out).expanduser() if config.out else new_folder_name(config.title)
    )
    folder.check_free()
    return Plan(config, folder, command)


def plan_job(config: RunConfig, folder: RunFolder, command: str) -> Plan:
    """A sweep's job starts in a free folder, or continues a run of the very same config."""
    if not folder.last.exists():
        if not folder.checkpoints.is_dir() or any(folder.checkpoints.glob("*.safetensors")):
            folder.check_free()
        else:  # it was killed during its first save
            shutil.rmtree(folder.checkpoints)
        return Plan(config, folder, command)
    _, checkpoint = open_checkpoint(folder.last, prefer="last")
    before = {key: value for key, _, value in walk(RunConfig.from_dict(checkpoint.config))}
    for key, _, value in walk(config):
        if value != before.get(key) and key not in ("out", "threads"):
            raise UserError(
                f"{folder.path} already holds a run with {key}={before.get(key)}, and this sweep's "
                f"job there has {value}. Nothing is ever overwritten: choose another `out`."
            )
    return Plan(config, folder, command, checkpoint)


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
    values = checkpoint.config | {"trust": trust}  # a file cannot vouch for those that it names
    stored, config = RunConfig.from_dict(values), RunConfig.from_dict(changed(values, overrides))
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
        shapes_run = key.startswith(("network.", "env.")) and key not in CHANGEABLE_TASK_KEYS
        if shapes_run or entry.metadata["fixed"]:
            raise UserError(
                f"{key} cannot change in a resumed run, where it is {before.get(key)}. To go on "
                f"from these weights with other settings, use init_from={folder.path}."
            )
        changes.append(f"{key} from {before[key]} to {value}")
    return changes
