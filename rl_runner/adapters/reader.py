"""The one reader of what other people's simulators give: observations, masks, and keys of `info`.

Everything is copied, because a simulator overwrites its buffers at each step. Tensors stay on the
simulator's own device.
"""

import re
from collections.abc import Callable, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete, MultiDiscrete
from torch import Tensor

from rl_runner import spaces
from rl_runner.adapters.groups import View
from rl_runner.backends.nested import leaves
from rl_runner.errors import UserError
from rl_runner.interfaces import Observation

Info = Mapping[str, Any]

MASK_KEYS = ("action_mask", "action_masks", "legal_action_mask", "legal_actions_mask")
MASK_LIKE = re.compile("(?<!il)legal_(action|move|mask)|action.*mask", re.IGNORECASE)
# For each key of `info` that is read, this has the part of an `Observation` that it gives.
INFO_PARTS = dict.fromkeys(MASK_KEYS, "mask") | {
    name: name for name in ("privileged", "elapsed", "in_play", "truncated_agents")
}
TEAM_PARTS = ("in_play", "truncated_agents")
NUMPY_TYPES = {torch.float32: np.float32, torch.bool: np.bool_}


class Reader:
    def __init__(
        self, simulator: Any, obs: Any, info: Info, views: tuple[View, View | None]
    ) -> None:
        """The `obs` and `info` of a reset show the device, and which optional parts there are."""
        self.num_envs, tensors = (
            simulator.num_envs,
            leaves(dict(obs) if hasattr(obs, "keys") else obs),
        )
        self.in_torch = bool(tensors)
        self.device = tensors[0].device if tensors else torch.device("cpu")
        self.views = [("features", views[0], spaces.Flattener(views[0].space))]
        if views[1]:
            self.views.append(
                ("privileged", views[1], spaces.Flattener(views[1].space, np.float32))
            )
        unread = {"mask", *(part for part, *_ in self.views)}
        self.is_team = bool(getattr(simulator, "agents", ()))
        unread |= set() if self.is_team else set(TEAM_PARTS)
        self.info_parts = {k: p for k, p in INFO_PARTS.items() if k in info and p not in unread}
        self.mask_key: str | None = None  # This key of the observation holds the mask,
        self.ask_masks: Callable[[], Any] | None = None  # or else this method gives it.

    def find_mask(self, simulator: Any, obs: Any, info: Info, method: Any) -> list[str]:
        """Use the mask in `info`, from the `action_masks` method or in `obs`. Return objections."""
        space, actions = simulator.single_observation_space, simulator.single_action_space
        observed = list(space) if isinstance(space, Dict) else []
        is_discrete = isinstance(actions, spaces.DISCRETE_SPACES)
        ignore = "To let the policy take any action, set env.action_mask=false."
        if key := next((key for key in MASK_KEYS if key in info), None):
            self.info_parts[key], given = "mask", info[key]
        elif method:
            self.ask_masks, given = method, method()
        elif key := next((key for key in MASK_KEYS if key in observed), None):
            self.mask_key, given = key, obs[key]
        else:
            keys = [("info", key) for key in info] + [("observation", key) for key in observed]
            return [
                f"{holder}[{key!r}] looks like an action mask, but is not used as one. Give it as "
                f"info['action_mask'], with a 1 for each legal action. {ignore}"
                for holder, key in keys
                if MASK_LIKE.search(str(key)) and is_discrete
            ][:1]
        mask = self._mask(given, torch.float32)
        if not (is_discrete or self.is_team):
            raise UserError(
                f"The task gives an action mask, but {actions} is not discrete. {ignore}"
            )
        if mask.shape[1] != (needed := spaces.choices(actions)[0].sum()):
            raise UserError(
                f"The action mask has {mask.shape[1]} entries, but {actions} needs {needed}: one "
                f"for each option of each choice. {ignore}"
            )
        if ((mask == 0) | (mask == 1)).all():
            return []
        return [f"The action mask is {mask[0].tolist()}. Give 1 for each legal action, and else 0."]

    def observation(self, obs: Any, info: Info, otherwise: Observation | None = None) -> Any:
        """Read all the envs. A part that `info` lacks comes from `otherwise`, if that is given."""
        parts = self._observed(obs, (self.num_envs,))
        if self.ask_masks:
            parts["mask"] = self._mask(self.ask_masks())
        return Observation(**parts | self._told(info, otherwise))

    def final(self, obs: Any, info: Info, ended: Tensor, previous: Observation) -> Observation:
        """Read the final observations of the envs that ended, and have since been reset.

        A part that is not given comes from `previous`. The rows of other envs mean nothing.
        """
        told = self._told(info, previous)
        if not isinstance(obs, np.ndarray) or _is_numeric(obs):
            return previous._replace(**self._observed(obs, (self.num_envs,)) | told)
        # Gymnasium and SB3 give them one by one, with None for the other envs.
        final = previous.map(torch.clone)
        for env in np.flatnonzero(ended.numpy(force=True)):
            for part, values in self._observed(obs[env], ()).items():
                getattr(final, part)[env] = values
        return final._replace(**told)

    def column(self, name: str, values: Any, dtype: Any = torch.float32, *shape: int) -> Tensor:
        """Return one number for each env, as [N, *shape]."""
        try:
            return self._tensor(values, dtype).view(self.num_envs, *shape)
        except (TypeError, ValueError, RuntimeError):
            raise UserError(
                f"{name} must hold one number for each of {self.num_envs} envs, not {values!r}."
            ) from None

    def metric(self, info: Info, key: str) -> Tensor | None:
        """Return info[key] as [N]. It is NaN where Gymnasium's mask, info["_key"], is false."""
        holder, last = find_key(info, key)
        if (values := holder.get(last)) is None:
            return None
        if isinstance(values, Mapping):
            inner = ", ".join(f"{key}.{name}" for name in values)
            raise UserError(f"info[{key!r}] is a dictionary. Give env.info_metrics one of {inner}.")
        if _is_numeric(values) and not getattr(values, "ndim", 0):  # It serves all the envs.
            values = torch.as_tensor(values).expand(self.num_envs)
        values = self.column(f"info[{key!r}]", _filled(values, np.nan))
        given = holder.get(f"_{last}", info.get(f"_{re.split('[./]', key)[0]}"))
        return values if given is None else values.where(self._tensor(given, torch.bool), torch.nan)

    def _observed(self, obs: Any, batch: tuple[int, ...]) -> dict[str, Any]:
        parts = {part: self._flat(flat, view.pick(obs), batch) for part, view, flat in self.views}
        if self.mask_key:
            parts["mask"] = self._tensor(obs[self.mask_key], torch.bool).view(*batch, -1)
        return parts

    def _told(self, info: Info, otherwise: Observation | None) -> dict[str, Any]:
        parts = {}
        for key, part in self.info_parts.items():
            if key not in info and otherwise is None:
                raise UserError(f"info[{key!r}] came with reset(), so every step must give it too.")
            if key not in info:
                parts[part] = getattr(otherwise, part)
            elif part == "elapsed":
                parts[part] = self.column("info['elapsed']", info[key])
            elif part == "privileged":
                parts[part] = self._tensor(info[key], torch.float32).view(self.num_envs, -1)
            else:
                parts[part] = self._mask(info[key])
        return parts

    def _mask(self, masks: Any, dtype: torch.dtype = torch.bool) -> Tensor:
        if not _is_numeric(masks):
            masks = _filled([None if mask is None else flat_mask(mask) for mask in masks], 1)
        return self._tensor(masks, dtype).view(self.num_envs, -1)

    def _tensor(self, values: Any, dtype: torch.dtype) -> Tensor:
        if not isinstance(values, Tensor):
            array = torch.from_numpy(np.array(_filled(values, 0), NUMPY_TYPES[dtype], order="C"))
            return array.to(self.device) if self.in_torch else array
        contiguous = torch.contiguous_format
        return values.detach().to(self.device, dtype, copy=True, memory_format=contiguous)

    def _flat(self, flatten: spaces.Flattener, obs: Any, batch: tuple[int, ...]) -> Tensor:
        """Do what `flatten` does, without taking tensors off their device."""
        if not self.in_torch:
            return torch.from_numpy(np.ascontiguousarray(flatten(obs, batch)))
        rows = []
        for path, space in flatten.leaves:
            try:
                value = reduce(getitem, path, obs).detach()
            except (LookupError, AttributeError):
                raise UserError(f"{spaces.part_name(path)} is missing, or is no tensor.") from None
            spaces.check_shape(path, space, tuple(value.shape), batch)
            value = value.reshape(*batch, -1)
            if isinstance(space, Discrete | MultiDiscrete):
                rows += [
                    value[..., i, None] == torch.arange(start, start + count, device=self.device)
                    for i, (count, start) in enumerate(zip(*spaces.choices(space), strict=True))
                ]
            else:
                rows.append(value)
        return torch.cat([row.to(getattr(torch, flatten.dtype.name)) for row in rows], dim=-1)


def find_key(info: Info, key: str) -> tuple[Info, str]:
    """Return the dictionary that would hold a key such as "a.b" or "a/b", and its name there."""
    for split in () if key in info else re.finditer("[./]", key):
        if isinstance(inner := info.get(key[: split.start()]), Mapping):
            return find_key(inner, key[split.end() :])
    return info, key


def flat_mask(mask: Any) -> np.ndarray:
    """Gymnasium gives a tuple of masks for a MultiDiscrete space, and sb3-contrib one long one."""
    return np.hstack(mask) if isinstance(mask, tuple) else np.ravel(mask)


def _is_numeric(values: Any) -> bool:
    """Return whether `values` is one array, and not a collection with an entry for each env."""
    if isinstance(values, np.ndarray):
        return not values.dtype.hasobject
    return not isinstance(values, list | tuple)


def _filled(values: Any, blank: float) -> Any:
    """Put `blank` in place of each None, in the shape of the other envs' entries."""
    if _is_numeric(values):
        return values
    shape = next((np.shape(value) for value in values if value is not None), ())
    return [np.full(shape, blank) if value is None else value for value in values]


def choose(envs: Tensor, these: Observation, others: Observation) -> Observation:
    """Take the rows of `these` where envs[N] is true, and those of `others` elsewhere."""
    pairs: Any = zip(these, others, strict=True)
    return Observation._make(
        None if ours is None else ours.where(envs.view(-1, *[1] * (ours.ndim - 1)), theirs)
        for ours, theirs in pairs
    )
