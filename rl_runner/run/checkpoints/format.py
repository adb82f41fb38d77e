"""The checkpoint format: one safetensors file of tensors, with JSON in its header. No pickle."""

import hashlib
import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rl_runner import spaces
from rl_runner.errors import UserError
from rl_runner.interfaces import State, TaskSpec

FORMAT_VERSION = 1
SPACE_FIELDS = ("observation_space", "action_space")


class DamagedCheckpointError(UserError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]  # resolved, but not yet checked
    spec: TaskSpec
    steps: int
    score: float | None  # in the evaluation that made it the best
    state: State  # "policy", and in a resumable checkpoint all the other parts of the run

    def to_bytes(self) -> bytes:
        tensors: dict[str, Tensor] = {}
        plain = replace(self, state=_take_tensors(self.state, "", tensors))
        contents = json.dumps(vars(plain) | {"spec": _spec_to_json(self.spec)})
        header = {
            "format_version": str(FORMAT_VERSION),
            "rl_runner": contents,
            "sha256": _checksum(contents, tensors),
        }
        return safetensors.torch.save(tensors, header)

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        """Read a file onto the CPU, whatever device wrote it."""
        try:
            with safe_open(path, "pt") as file:
                header = file.metadata() or {}
                _check_format(path, header)
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (no dict)
            if header["sha256"] != _checksum(header["rl_runner"], tensors):
                raise ValueError("its checksum does not match")
            contents = json.loads(header["rl_runner"])
            for name, tensor in tensors.items():
                _put_back(contents["state"], name, tensor)
            return Checkpoint(**contents | {"spec": _spec_from_json(contents["spec"])})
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
            copy = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            tensors[prefix + key] = copy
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


def _checksum(contents: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(contents.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _spec_to_json(spec: TaskSpec) -> dict[str, Any]:
    values = {entry.name: getattr(spec, entry.name) for entry in fields(spec)}
    del values["positions"]
    return values | {name: spaces.to_json(values[name]) for name in SPACE_FIELDS}


def _spec_from_json(values: dict[str, Any]) -> TaskSpec:
    rebuilt: dict[str, Any] = {name: spaces.from_json(values[name]) for name in SPACE_FIELDS}
    rebuilt["agents"] = tuple(values["agents"])
    return TaskSpec(**values | rebuilt)
