"""The state of someone else's env, as plain data, so that a run can resume in mid-episode.

A layer is saved by its own `state_dict` and `load_state_dict`. Gymnasium's wrappers, and its
classic-control, toy-text and MuJoCo tasks, are saved by their attributes. Nothing is pickled.
"""

import base64
import json
from collections import deque
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from rl_runner.adapters.wrappers import is_one_of, layers
from rl_runner.errors import UserError

KNOWN_MODULES = (
    "gymnasium.wrappers.",
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.toy_text.",
    "gymnasium.envs.mujoco.",
    "rl_runner.adapters.wrappers",
    "rl_runner.adapters.unregistered",
)
# MuJoCo computes these before it integrates, and some tasks read them at the next step.
DERIVED_POSITIONS = ("xpos", "xipos", "site_xpos", "geom_xpos")
BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def state_of(env: Any) -> list[Any] | None:
    """Return the state of each layer of an env, or None if one cannot be saved."""
    if not all(_has_hook(layer) or _is_known(layer) for layer in layers(env)):
        return None
    return [
        {"own": layer.state_dict(), **_attributes(layer, ["_np_random"])}
        if _has_hook(layer)
        else _attributes(layer, vars(layer)) | _physics(layer)
        for layer in layers(env)
    ]


def restore(env: Any, states: list[Any]) -> None:
    found = list(layers(env))
    if len(found) != len(states) or any(
        _has_hook(a) != ("own" in b) for a, b in zip(found, states, strict=True)
    ):
        raise UserError(
            "The task's wrappers or its state_dict have changed since the run was saved. Undo that "
            "change, or start a new run with init_from."
        )
    for layer, state in zip(found, states, strict=True):
        _restore_attributes(layer, state.get("attributes", {}))
        if "own" in state:
            layer.load_state_dict(state["own"])
        if "physics" in state:
            import mujoco

            kind = mujoco.mjtState.mjSTATE_INTEGRATION
            mujoco.mj_setState(layer.model, layer.data, state["physics"], kind)
            for name in DERIVED_POSITIONS:
                getattr(layer.data, name)[:] = state[name]


def statistics_of(env: Any) -> list[Any]:
    """Return what an env's wrappers have learnt, which outlasts its episodes."""
    return [_attributes(layer, _statistics(layer)) for layer in layers(env) if _statistics(layer)]


def restore_statistics(env: Any, states: list[Any]) -> None:
    for layer, state in zip(filter(_statistics, layers(env)), states, strict=False):
        _restore_attributes(layer, state["attributes"])


def to_tensor(value: Any) -> Tensor:
    try:
        return torch.frombuffer(bytearray(json.dumps(_encode(value)).encode()), dtype=torch.uint8)
    except TypeError as error:
        raise UserError(
            f"A checkpoint cannot hold {error}. Use numbers, text, arrays, tensors and NumPy "
            "generators, in lists, tuples and dictionaries."
        ) from None


def from_tensor(data: Tensor, device: torch.device | None = None) -> Any:
    return _decode(json.loads(data.numpy().tobytes()), device)


def _has_hook(layer: Any) -> bool:
    return hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")


def _is_known(layer: Any) -> bool:
    is_single = isinstance(layer, gymnasium.Env)
    return is_single and type(layer).__module__.startswith(KNOWN_MODULES)


def _statistics(layer: Any) -> list[str]:
    return [name for name, value in vars(layer).items() if is_one_of(value, {"RunningMeanStd"})]


def _attributes(layer: Any, names: Any) -> dict[str, Any]:
    """Text is left out, since it holds settings such as the render mode."""
    saved: dict[str, Any] = {}
    for name in names:
        value = getattr(layer, name, None) if name != "P" else ""  # A toy task's table is fixed.
        value = vars(value) if is_one_of(value, {"RunningMeanStd"}) else value
        if not isinstance(value, str) and "render" not in name and name != "metadata":
            with suppress(TypeError):  # Spaces, models and the like do not change.
                _encode(value)
                saved[name] = value
    return {"attributes": saved}


def _restore_attributes(layer: Any, saved: dict[str, Any]) -> None:
    for name, value in saved.items():
        if name in _statistics(layer):
            vars(getattr(layer, name)).update(value)
        elif not callable(getattr(layer, name, None)):
            vars(layer)[name] = value


def _physics(layer: Any) -> dict[str, np.ndarray]:
    if not is_one_of(layer, {"MujocoEnv"}):
        return {}
    import mujoco

    kind = mujoco.mjtState.mjSTATE_INTEGRATION
    state = np.empty(mujoco.mj_stateSize(layer.model, kind))
    mujoco.mj_getState(layer.model, layer.data, state, kind)
    return {"physics": state} | {name: getattr(layer.data, name) for name in DERIVED_POSITIONS}


def _encode(value: Any) -> Any:
    """Return JSON in which each value but a plain one is a pair of its type and its content."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Tensor):
        return ["tensor" if value.is_cpu else "gpu tensor", _encode(value.numpy(force=True))]
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        data = base64.b64encode(value.tobytes()).decode()
        return [
            "array" if isinstance(value, np.ndarray) else "number",
            [value.dtype.str, value.shape, data],
        ]
    if isinstance(value, np.random.Generator):
        return ["generator", _encode(value.bit_generator.state)]
    if isinstance(value, deque):
        return ["deque", [_encode(list(value)), value.maxlen]]
    if isinstance(value, dict):
        return ["dict", [[_encode(key), _encode(part)] for key, part in value.items()]]
    if type(value) in (list, tuple):
        return [type(value).__name__, list(map(_encode, value))]
    raise TypeError(f"a {type(value).__name__}")


def _decode(value: Any, device: torch.device | None) -> Any:
    match value:
        case ["tensor" | "gpu tensor" as kind, array]:
            return torch.from_numpy(_decode(array, None)).to(device if "gpu" in kind else None)
        case ["array" | "number" as kind, [dtype, shape, data]]:
            array = np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
            return array if kind == "array" else array[()]
        case ["generator", state]:
            state = _decode(state, None)
            bits = getattr(
                np.random, BIT_GENERATORS[BIT_GENERATORS.index(state["bit_generator"])]
            )()
            bits.state = state
            return np.random.Generator(bits)
        case ["deque", [items, longest]]:
            return deque(_decode(items, device), longest)
        case ["dict", pairs]:
            return {_decode(key, device): _decode(part, device) for key, part in pairs}
        case ["list" | "tuple" as kind, items]:
            return {"list": list, "tuple": tuple}[kind](_decode(item, device) for item in items)
    return value
