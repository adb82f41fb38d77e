"""Turning what a vector simulator shows into new tensors, on the simulator's own device."""

from collections.abc import Callable, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete, MultiDiscrete
from torch import Tensor

from rl_runner import spaces
from rl_runner.adapters.masks import flat_mask
from rl_runner.backends.nested import leaves
from rl_runner.errors import UserError
from rl_runner.interfaces import Observation

Info = Mapping[str, Any]

INFO_KEYS = {"mask": "action_mask", "privileged": "privileged", "elapsed": "elapsed"}


class VectorReader:
    """Everything is copied, because a simulator overwrites its buffers at each step."""

    def __init__(
        self, simulator: Any, obs: Any, info: Info, ask_masks: Callable[[], Any] | None
    ) -> None:
        """The `obs` and `info` of a reset show the device, and which optional parts there are."""
        self.num_envs, tensors = simulator.num_envs, leaves(obs)
        self.in_torch = bool(tensors)
        self.device = tensors[0].device if tensors else torch.device("cpu")
        self.space, actions = simulator.single_observation_space, simulator.single_action_space
        self.info_keys = {part: key for part, key in INFO_KEYS.items() if key in info}
        self.ask_masks = None if "mask" in self.info_keys else ask_masks
        self.mask_is_observed = spaces.observes_mask(self.space, actions)
        # Isaac Lab and its like show the actor one group of values, and the critic another.
        groups = set(self.space) if isinstance(self.space, Dict) else set()
        self.grouped, self.flatten_critic = groups == {"policy", "critic"}, None
        if self.grouped:
            self.flatten_critic = spaces.Flattener(self.space["critic"], np.float32)
            self.space = self.space["policy"]
        self.flatten = spaces.Flattener(self.space)

    def observation(self, obs: Any, info: Info, otherwise: Observation | None = None) -> Any:
        """Read all the envs. A part that `info` lacks comes from `otherwise`, if that is given."""
        parts = self._observed(obs, (self.num_envs,))
        if self.ask_masks:
            parts["mask"] = self._mask(self.ask_masks())
        return Observation(**parts | self._told(info, otherwise))

    def final(self, obs: Any, info: Info, ended: Tensor, previous: Observation) -> Observation:
        """Read the last observations of the envs that ended, and have since been reset.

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

    def column(self, name: str, values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return one number for each env, as [N]."""
        try:
            return self._tensor(values, dtype).view(self.num_envs)
        except (TypeError, ValueError, RuntimeError):
            raise UserError(
                f"{name} must hold one number for each of {self.num_envs} envs, not {values!r}."
            ) from None

    def metric(self, info: Info, key: str) -> Tensor:
        """Return info[key] as [N]. It is NaN where Gymnasium's mask, info["_key"], is false."""
        values = self.column(f"info[{key!r}]", _filled(info[key], np.nan))
        if (given := info.get(f"_{key}")) is None:
            return values
        return values.where(self._tensor(given, torch.bool), torch.nan)

    def _observed(self, obs: Any, batch: tuple[int, ...]) -> dict[str, Any]:
        parts = {
            "features": self._flat(self.flatten, obs["policy"] if self.grouped else obs, batch)
        }
        if self.flatten_critic:
            parts["privileged"] = self._flat(self.flatten_critic, obs["critic"], batch)
        if self.mask_is_observed:
            parts["mask"] = self._tensor(obs["action_mask"], torch.bool).view(*batch, -1)
        return parts

    def _told(self, info: Info, otherwise: Observation | None) -> dict[str, Any]:
        parts = {}
        for part, key in self.info_keys.items():
            if key not in info and otherwise is None:
                raise UserError(f"info[{key!r}] came with reset(), so every step must give it too.")
            if key not in info:
                parts[part] = getattr(otherwise, part)
            elif part == "mask":
                parts[part] = self._mask(info[key])
            elif part == "elapsed":
                parts[part] = self.column("info['elapsed']", info[key])
            else:
                parts[part] = self._tensor(info[key], torch.float32).view(self.num_envs, -1)
        return parts

    def _mask(self, masks: Any) -> Tensor:
        if not _is_numeric(masks):
            masks = _filled([None if mask is None else flat_mask(mask) for mask in masks], 1)
        return self._tensor(masks, torch.bool).view(self.num_envs, -1)

    def _tensor(self, values: Any, dtype: torch.dtype) -> Tensor:
        if not isinstance(values, Tensor):
            return torch.from_numpy(np.array(_filled(values, 0), order="C")).to(self.device, dtype)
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
            if value.shape != batch + space.shape:
                raise UserError(
                    f"{spaces.part_name(path)} has the shape {tuple(value.shape)}, but its "
                    f"declared space {space} needs {batch + space.shape}."
                )
            value = value.reshape(*batch, -1)
            if isinstance(space, Discrete | MultiDiscrete):
                rows += [
                    value[..., i, None] == torch.arange(start, start + count, device=self.device)
                    for i, (count, start) in enumerate(zip(*spaces.choices(space), strict=True))
                ]
            else:
                rows.append(value)
        return torch.cat([row.to(getattr(torch, flatten.dtype.name)) for row in rows], dim=-1)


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
