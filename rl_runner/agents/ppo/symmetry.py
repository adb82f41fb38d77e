"""Learning from a task's mirror symmetry (Mittal et al., 2024), as `algo.symmetry` asks.

The user's function has rsl_rl's form. It runs once for each rollout, so the loss stays plain tensor
code. In shapes, K counts the mirrored copies of a sample, and A the entries of an action.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Space, flatdim
from torch import Tensor, nn

from rl_runner.agents.ppo.policy import ActorCritic
from rl_runner.backends.nested import map_leaves
from rl_runner.errors import UserError, require_extra
from rl_runner.experience.batch import Batch, Columns
from rl_runner.experience.rollout import Rollout
from rl_runner.interfaces import BatchedEnv, Observation
from rl_runner.networks.heads import Bounds
from rl_runner.user_code import blaming, find_callable

MIRRORED = "mirrored."  # Extras with this prefix are [T, N, K, ...].
TOLERANCE = 1e-4


class Symmetry(nn.Module):
    """A recurrent network keeps a `state`[K * N, S] of its own for the mirrored episodes."""

    matrix: Tensor  # [K, A, A] and offset[K, A] mirror a sample, in the head's units.
    offset: Tensor

    def __init__(
        self, config: Any, policy: ActorCritic, env: BatchedEnv, device: torch.device
    ) -> None:
        super().__init__()
        require_extra("algo.symmetry", "symmetry", "tensordict")
        spec, self.title = env.spec, f"algo.symmetry={config.symmetry}"
        if not isinstance(spec.action_space, Box):
            raise UserError(f"algo.symmetry needs Box actions, and not {spec.action_space}.")
        self.users_mirror = find_callable("algo.symmetry", config.symmetry)
        self.users_env, self.spec, self.device = env.users_simulator(), spec, device
        offset, matrix = self._action_map(Bounds(spec.action_space).to(device))
        self.register_buffer("offset", offset)
        self.register_buffer("matrix", matrix)
        self.copies = len(offset)
        self.state = torch.zeros(self.copies * env.num_envs, policy.joint_state_size, device=device)
        sizes = flatdim(spec.observation_space), spec.privileged_size
        features, privileged = (torch.randn(2, size, device=device) for size in sizes)
        self._mirror_observations(features, privileged)  # A mistake shows before training.

    def mirror_rollout(self, policy: ActorCritic, rollout: Rollout) -> Columns:
        seen, shape = rollout.observation, rollout["first"].shape
        rows = seen.map(lambda part: part.flatten(0, 1))
        privileged = rows.features[:, :0] if rows.privileged is None else rows.privileged
        parts = self._mirror_observations(rows.features.float(), privileged)
        features, privileged = (part.unflatten(1, shape).transpose(0, 1) for part in parts)
        sample = self._mirror_samples(rollout["sample"]).transpose(0, 1)
        columns = {"features": features, "privileged": privileged, "sample": sample}  # [T, K, N, _]
        states = []
        for t, first in enumerate(rollout["first"]):
            states.append(self.state)
            if policy.joint_state_size:
                now = {name: values[t].flatten(0, 1) for name, values in columns.items()}
                plain = seen.at(t).map(lambda part: torch.cat([part] * self.copies))
                firsts = first.repeat(1, self.copies)
                state = policy(_showing(plain, now).at(None), self.state, firsts).state
                self.state = policy.remember(state, policy.head.to_action(now["sample"]))
        columns["state"] = torch.stack(states).unflatten(1, (self.copies, -1))
        return {MIRRORED + name: values.transpose(1, 2) for name, values in columns.items()}

    def with_mirrored(self, batch: Batch) -> Batch:
        """Map a minibatch[T, B] to [T, (1 + K) * B]. A copy has its original's targets."""
        mirrored = {n: v for n, v in batch.extras.items() if n.startswith(MIRRORED)}
        extras = {name: v for name, v in batch.extras.items() if name not in mirrored}
        own = {"features": batch.observation.features, "sample": extras["sample"]}
        if batch.observation.privileged is not None:
            own["privileged"] = batch.observation.privileged
        own = {n: torch.cat([v, *mirrored[MIRRORED + n].unbind(2)], 1) for n, v in own.items()}
        assert batch.state is not None
        state = torch.cat([batch.state, *mirrored[MIRRORED + "state"][0].unbind(1)])
        batch = map_leaves(
            batch._replace(extras=extras, state=None),
            lambda part: torch.cat([part] * (1 + self.copies), 1) if part.dim() else part,
        )
        return batch._replace(
            observation=_showing(batch.observation, own),
            extras={**batch.extras, "sample": own["sample"]},
            state=state,
        )

    def without_mirrored(self, batch: Batch, size: int) -> Batch:
        """Undo `with_mirrored`, for a minibatch whose `size` was B."""
        assert batch.state is not None
        plain = map_leaves(batch._replace(state=None), lambda x: x[:, :size] if x.dim() else x)
        return plain._replace(state=batch.state[:size])

    def mirror_loss(self, means: Tensor) -> Tensor:
        """Given means[T, (1 + K) * B, A], pull those of the copies to the originals' mirrors."""
        original, *copies = means.chunk(1 + self.copies, dim=1)
        return (torch.stack(copies) - self._mirror_samples(original.detach())).square().mean()

    def _mirror_samples(self, samples: Tensor) -> Tensor:
        """Map samples[T, N, A] to [K, T, N, A]."""
        maps = zip(self.matrix, self.offset, strict=True)
        return torch.stack([samples @ matrix + offset for matrix, offset in maps])

    def _action_map(self, bounds: Bounds) -> tuple[Tensor, Tensor]:
        """Read the mirror of actions off zero and the unit vectors, and check it at one more."""
        size = bounds.middle.numel()
        other = torch.linspace(-0.9, 0.7, size)[None]
        units = torch.cat([torch.zeros(1, size), torch.eye(size), other]).to(self.device)
        actions = bounds.middle + bounds.half_range * units.view(-1, *bounds.middle.shape)
        given = self._copies(actions, self._ask(None, actions.clone())[1])
        mirrored = torch.stack([bounds.to_unit(each) for each in given])
        offset, matrix = mirrored[:, 0], mirrored[:, 1:-1] - mirrored[:, :1]
        if not torch.allclose(units[-1] @ matrix + offset, mirrored[:, -1], atol=TOLERANCE):
            raise UserError(f"{self.title} may only swap, scale and shift an action's entries.")
        return offset, matrix

    def _mirror_observations(self, features: Tensor, privileged: Tensor) -> tuple[Tensor, Tensor]:
        """Map features[B, D] and privileged[B, P] to [K, B, D] and [K, B, P]."""
        from tensordict import TensorDict

        spec, history = self.spec, self.spec.history
        own = spec.groups or {"policy": spec.frame_space}
        hidden = spec.privileged_groups or {"critic": Box(-np.inf, np.inf, privileged.shape[1:])}
        frames = features.reshape(len(features) * history, -1)
        groups = _by_group(privileged.repeat_interleave(history, 0), hidden) | _by_group(
            frames, own
        )
        given = TensorDict(map_leaves(groups, Tensor.clone), [len(frames)])
        answer = self._ask(given, None)[0]
        with blaming(f"{self.title} must return every group that it was given"):
            copies = {name: self._copies(v, answer[name]).flatten(2) for name, v in groups.items()}
        frames = torch.cat([copies[name] for name in own], dim=2)
        views = [frames[..., :0], *(copies[name] for name in hidden if name in copies)]
        return frames.view(len(frames), *features.shape), torch.cat(views, 2)[:, ::history]

    def _ask(self, obs: Any, actions: Tensor | None) -> tuple[Any, Any]:
        with blaming(f"Cannot run {self.title}"):
            obs, actions = self.users_mirror(env=self.users_env, obs=obs, actions=actions)
        return obs, actions

    def _copies(self, rows: Tensor, answer: Any) -> Tensor:
        """Return the copies[K, B, ...] in an answer that starts with the rows[B, ...]."""
        count = len(rows)
        is_longer = isinstance(answer, Tensor) and len(answer) > count and not len(answer) % count
        if not (is_longer and answer[:count].equal(rows)):
            raise UserError(
                f"{self.title} must return (obs, actions). Each that it was given must come back "
                "with its own rows first, followed by each mirrored copy of them."
            )
        return answer[count:].unflatten(0, (-1, count))


def _by_group(rows: Tensor, groups: Mapping[str, Space[Any]]) -> Columns:
    """Split rows[B, D] among the groups. A Box gets its own shape."""
    parts = zip(groups.items(), rows.split([*map(flatdim, groups.values())], 1), strict=True)
    return {
        name: part.unflatten(1, space.shape) if isinstance(space, Box) else part
        for (name, space), part in parts
        if part.numel()
    }


def _showing(observation: Observation, parts: Columns) -> Observation:
    privileged = None if observation.privileged is None else parts["privileged"]
    return observation._replace(features=parts["features"], privileged=privileged)
