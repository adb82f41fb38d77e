"""The checkpoint format: one safetensors file of tensors, with JSON in its header. No pickle."""

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from rl_runner import spaces
from rl_runner.errors import UserError
from rl_runner.interfaces import State, TaskSpec
from rl_runner.run.checkpoints.migrations import upgrade
from rl_runner.run.checkpoints.replay_files import write_replay
from rl_runner.run.checkpoints.tensor_files import checksum, lay_out
from rl_runner.run.output.atomic import write_atomically

FORMAT_VERSION = 3
SPACE_FIELDS = ("observation_space", "action_space")
GROUP_FIELDS = ("groups", "privileged_groups")
LARGEST_COPIED_BYTES = 2**24


class DamagedCheckpointError(UserError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]  # It is resolved, but not yet checked.
    spec: TaskSpec
    steps: int
    score: float | None  # Only a best checkpoint has one, from the episodes that chose it.
    state: State  # It has "policy" and, if the run can resume from it, all the other parts.

    def write(self, *paths: Path) -> None:
        """Write the same file to each path of one folder, straight from the tensors' own memory."""
        tensors: dict[str, Tensor] = {}
        state = write_replay(self.state, paths[0].parent)
        plain = replace(self, state=_take_tensors(state, "", tensors))
        contents = json.dumps(vars(plain) | {"spec": spec_to_json(self.spec)})
        header = {
            "format_version": str(FORMAT_VERSION),
            "rl_runner": contents,
            "sha256": checksum(contents, tensors),
        }
        parts = lay_out(tensors, header)
        for path in paths:
            write_atomically(path, *parts)

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        """Read a file onto the CPU, whatever device wrote it.

        Large tensors stay mapped to the file, so they claim no memory. The files of a large replay
        are left for `read_replay`, since only a resume needs them.
        """
        try:
            with safe_open(path, "pt") as file:
                header = file.metadata() or {}
                _check_format(path, header)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no dict)
            if header["sha256"] != checksum(header["rl_runner"], tensors):
                raise ValueError("its checksum does not match")
            contents = json.loads(header["rl_runner"])
            for name, tensor in tensors.items():
                # Even a small mapped tensor would hold the whole file for as long as it lives.
                small = tensor.nbytes <= LARGEST_COPIED_BYTES
                _put_back(contents["state"], name, tensor.clone() if small else tensor)
            contents["spec"] = spec_from_json(contents["spec"])
            upgrade(contents, int(header["format_version"]))
            return Checkpoint(**contents)
        except UserError:
            raise
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error}.") from None
        except (SafetensorError, ValueError, LookupError, TypeError) as error:
            raise DamagedCheckpointError(
                f"{path} is damaged, or is no checkpoint: {error}."
            ) from None


def _check_format(path: Path, header: dict[str, str]) -> None:
    if "rl_runner" not in header:
        raise ValueError("rl_runner did not write it")
    if (version := int(header["format_version"])) > FORMAT_VERSION:
        raise UserError(
            f"{path} has checkpoint format {version}, and this rl_runner reads formats up to "
            f"{FORMAT_VERSION}. Upgrade rl_runner to open it."
        )


def _take_tensors(state: State, prefix: str, tensors: dict[str, Tensor]) -> State:
    """Move each tensor into `tensors` under its path, and return the JSON that remains."""
    remains = {}
    for key, value in state.items():
        if isinstance(value, Tensor):
            tensors[prefix + key] = value.detach().cpu()
        elif isinstance(value, dict):
            remains[key] = _take_tensors(value, f"{prefix}{key}/", tensors)
        else:
            remains[key] = value
    return remains


def _put_back(state: State, name: str, tensor: Tensor) -> None:
    *sections, key = name.split("/")
    for section in sections:
        state = state[section]
    state[key] = tensor


def spec_to_json(spec: TaskSpec) -> dict[str, Any]:
    values = {entry.name: getattr(spec, entry.name) for entry in fields(TaskSpec)}
    del values["encoder"]  # The config holds it.
    for name in GROUP_FIELDS:
        values[name] = {group: spaces.to_json(space) for group, space in values[name].items()}
    return values | {name: spaces.to_json(values[name]) for name in SPACE_FIELDS}


def spec_from_json(values: dict[str, Any]) -> TaskSpec:
    rebuilt: dict[str, Any] = {name: spaces.from_json(values[name]) for name in SPACE_FIELDS}
    for name in values.keys() & GROUP_FIELDS:
        rebuilt[name] = {group: spaces.from_json(own) for group, own in values[name].items()}
    rebuilt["agents"] = tuple(values["agents"])
    return TaskSpec(**values | rebuilt)
