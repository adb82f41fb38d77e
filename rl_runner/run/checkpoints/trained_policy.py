"""A trained policy for use outside the trainer: NumPy in and out, with SB3's `predict`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rl_runner import spaces
from rl_runner.backends.machine import choose_device
from rl_runner.errors import RunError, UserError
from rl_runner.experience.checks import check_observation
from rl_runner.interfaces import AgentConfig, Observation, Policy, TaskSpec
from rl_runner.interfaces.history import WithHistory
from rl_runner.run.checkpoints.trust import UNUSED_BY_POLICY, check_trust
from rl_runner.run.checkpoints.weights import restore_policy
from rl_runner.run.config import RunConfig
from rl_runner.run.output.folder import open_checkpoint


class TrainedPolicy:
    def __init__(
        self, policy: Policy, spec: TaskSpec, device: torch.device, algo: AgentConfig
    ) -> None:
        self.observation_space, self.action_space = spec.frame_space, spec.action_space
        self._policy = WithHistory.if_needed(policy, spec).to(device)
        self._only_group = next(iter(spec.groups)) if len(spec.groups) == 1 else None
        self._device, self._masked, self._algo = device, spec.masked, algo
        self._observes_mask = spaces.observes_mask(spec.frame_space, spec.action_space)
        self._flatten = spaces.Flattener(spec.frame_space)

    @torch.no_grad()
    def predict(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
        elapsed: Any = None,
    ) -> tuple[Any, np.ndarray | None]:
        """Return the action for one raw observation or a batch, and the state for the next call.

        The state is None for a policy with no memory. It restarts where `episode_start` is true,
        and otherwise carries on. `elapsed` is the time since the last observation, 1 being usual.
        """
        if isinstance(observation, Mapping) and self._only_group in observation:
            observation = observation[self._only_group]
        batch = self._flatten.batch_shape(observation)
        count = batch[0] if batch else 1
        features = torch.from_numpy(self._flatten(observation, batch)).view(count, -1)
        seen = Observation(features.to(self._device))
        if elapsed is not None:
            seen = seen._replace(elapsed=self._tensor("elapsed", elapsed, (count,), np.float32))
        if action_masks is None and self._masked and self._observes_mask:
            action_masks = observation["action_mask"]
        if action_masks is not None:
            seen = seen._replace(mask=self._mask(action_masks, count, self.action_space))
        elif self._masked:
            raise UserError("This policy was trained with action masks, so pass action_masks=.")
        actions, state = self._act(seen, state, episode_start, deterministic)
        if batch:
            return spaces.to_actions(self.action_space, actions), state
        if isinstance(self.action_space, spaces.COMPOSITE_SPACES):
            return spaces.each_action(self.action_space, actions)[0], state
        return spaces.to_actions(self.action_space, actions)[0], state

    def _act(
        self, seen: Observation, state: Any = None, first: Any = None, deterministic: bool = True
    ) -> tuple[Any, np.ndarray | None]:
        try:
            check_observation(seen)
        except RunError as error:
            raise UserError(str(error)) from None
        count, size = len(seen.features), self._policy.state_size
        memory = self._tensor("state", 0 if state is None else state, (count, size), np.float32)
        first = self._tensor("episode_start", first, (count,), np.bool_)
        action, memory = self._policy.act(seen, memory, first, deterministic)
        return action.numpy(force=True), memory.numpy(force=True) if size else None

    def _mask(self, masks: Any, count: int, space: Any) -> Tensor:
        if not isinstance(space, spaces.DISCRETE_SPACES):
            raise UserError(f"action_masks needs discrete actions, not {space}.")
        if not self._algo.accepts.masks:
            raise UserError(
                f"A policy of algo={self._algo.kind} would ignore action_masks. Leave them out, or "
                "train with algo=ppo."
            )
        options = spaces.choices(space)[0].sum()
        joined = np.concatenate(masks, axis=-1) if isinstance(masks, tuple) else masks
        if np.size(joined) == count * options:  # A board's mask may have the board's shape.
            joined = np.reshape(joined, (count, options))
        mask = self._tensor("action_masks", joined, (count, options), np.bool_)
        if spaces.lacks_legal_action(space, mask.numpy(force=True)):
            raise UserError("action_masks leaves no legal action.")
        return mask

    def _tensor(self, name: str, values: Any, shape: tuple[int, ...], dtype: Any) -> Tensor:
        try:
            return torch.from_numpy(np.full(shape, values, dtype)).to(self._device)
        except ValueError:
            raise UserError(f"{name} has the shape {np.shape(values)}, not {shape}.") from None


class TrainedTeam(TrainedPolicy):
    """Takes and gives dictionaries by agent. Any agents may be left out: none reads another.

    The state holds every agent's memory. One that is left out is out of play, and so forgets.
    """

    def __init__(
        self, policy: Policy, spec: TaskSpec, device: torch.device, algo: AgentConfig
    ) -> None:
        super().__init__(policy, spec, device, algo)
        self._view_spaces = cast(Any, spec.observation_space)
        self._action_spaces: Any = spec.action_space
        self._views = {name: spaces.Flattener(self._view_spaces[name]) for name in spec.agents}

    @torch.no_grad()
    def predict(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
        elapsed: Any = None,
    ) -> tuple[Any, np.ndarray | None]:
        given = self._by_name("observations", observation)
        batch = next(self._views[name].batch_shape(own) for name, own in given.items())
        count = batch[0] if batch else 1
        rows = [
            view(given[name], batch) if name in given else np.zeros((*batch, view.size))
            for name, view in self._views.items()
        ]
        features = np.atleast_2d(np.concatenate(rows, axis=-1, dtype=np.float32))
        in_play = [name in given for name in self._views]
        seen = Observation(
            torch.from_numpy(features).to(self._device),
            mask=self._joined_masks(given, action_masks, count),
            in_play=self._tensor("in_play", in_play, (count, len(in_play)), np.bool_),
        )
        if elapsed is not None:
            seen = seen._replace(elapsed=self._tensor("elapsed", elapsed, (count,), np.float32))
        joined, state = self._act(seen, state, episode_start, deterministic)
        if batch:
            actions = spaces.to_actions(self.action_space, joined)
        else:
            actions = spaces.each_action(self.action_space, joined)[0]
        return {agent: actions[str(agent)] for agent in observation}, state

    def _by_name(self, what: str, values: Any) -> dict[str, Any]:
        named = {str(k): own for k, own in values.items()} if isinstance(values, dict) else {}
        if not named or named.keys() - self._views.keys():
            raise UserError(f"Pass a dictionary of {what} by agent: {', '.join(self._views)}.")
        return named

    def _joined_masks(self, seen: dict[str, Any], masks: Any, count: int) -> Tensor | None:
        """Among agents that were trained with masks, one that is given none may take any action."""
        if masks is None and not self._masked:
            return None
        if not any(map(spaces.mask_size, self._action_spaces.values())):
            raise UserError("action_masks needs discrete actions, and these agents have none.")
        observed = [
            name
            for name, view in self._view_spaces.items()
            if spaces.observes_mask(view, self._action_spaces[name])
        ]
        if masks is None and not observed:
            raise UserError("This policy was trained with action masks, so pass action_masks=.")
        named = {name: seen[name]["action_mask"] for name in observed if name in seen}
        named |= {} if masks is None else self._by_name("action_masks", masks)
        parts = [
            self._mask(named[name], count, space)
            if name in named and name in seen
            else torch.ones(count, spaces.mask_size(space), dtype=torch.bool, device=self._device)
            for name, space in self._action_spaces.items()
        ]
        return torch.cat(parts, dim=-1)


def load_policy(path: str | Path, *, device: str = "cpu", trust: bool = False) -> TrainedPolicy:
    """Load a checkpoint file, or a run folder's best checkpoint."""
    file, checkpoint = open_checkpoint(path, prefer="best")
    check_trust(file, checkpoint.config, trust, unused=UNUSED_BY_POLICY)
    config = RunConfig.from_dict(checkpoint.config | {"device": device}, trusted=True)
    policy = restore_policy(config, checkpoint, file)
    kind = TrainedTeam if checkpoint.spec.agents else TrainedPolicy
    return kind(policy, checkpoint.spec, choose_device(config.device), config.algo)
