"""What every export shares: the step that is exported, and the episode that it must match."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO

import torch
from gymnasium.spaces import Box, flatdim
from torch import Tensor, nn
from torch.distributions import Distribution

from rl_runner import spaces
from rl_runner.errors import RunError
from rl_runner.interfaces import BatchedEnv, Core, Observation, Policy, TaskSpec
from rl_runner.interfaces.actions import typed_parts
from rl_runner.interfaces.history import WithHistory
from rl_runner.run.evaluation.episodes import SCORING_SEED

TOLERANCE = 1e-4  # It is relative to an output's largest value, where that is above 1.
MOST_CHECKED_STEPS = 1000
MOST_TIES = 10  # More choices than this that differ are no accident of rounding.
NUDGE = 1e-5

Tensors = dict[str, Tensor]


class Deployed(nn.Module):
    """A policy's deterministic step, with only the inputs and outputs that it needs."""

    def __init__(self, policy: Policy, spec: TaskSpec, by_name: bool = False) -> None:
        """With `by_name`, each observation group that the actor reads is an input of its own."""
        super().__init__()
        self.policy, self.view = WithHistory.if_needed(policy, spec), spec.frame_space
        self.action_space, self.groups = spec.action_space, spec.groups
        named = {f"observation.{name}": own for name, own in spec.groups.items() if by_name}
        self.views = named or {"observation": self.view}
        self.in_parts = isinstance(spec.action_space, spaces.COMPOSITE_SPACES) and not spec.agents
        cores = [core for core in policy.modules() if isinstance(core, Core) and core.state_size]
        self.timed = any(core.uses_elapsed for core in cores)

    def inputs(self, seen: Observation, state: Tensor) -> Tensors:
        """Any history in what the task shows is left out, since the state keeps its own."""
        newest = seen.features.float()[:, -flatdim(self.view) :]
        parts = newest.split([flatdim(space) for space in self.views.values()], dim=1)
        inputs = {
            name: part.reshape(len(part), *(space.shape if isinstance(space, Box) else (-1,)))
            for (name, space), part in zip(self.views.items(), parts, strict=True)
        }
        if self.policy.state_size:
            inputs["state"] = state
        if seen.mask is not None:
            inputs["action_mask"] = seen.mask
        if self.timed:
            inputs["elapsed"] = torch.ones(len(state)) if seen.elapsed is None else seen.elapsed
        return inputs

    def forward(self, inputs: Tensors) -> Tensors:
        return self.outputs(*self.step(inputs))

    def step(self, inputs: Tensors) -> tuple[Tensor, Tensor]:
        """Return the action and the next state."""
        count = inputs[next(iter(self.views))].shape[0]
        features, *more = (inputs[name].reshape(count, -1) for name in self.views)
        features = torch.cat([features, *more], dim=1) if more else features
        seen = Observation(features, inputs.get("action_mask"), None, inputs.get("elapsed"))
        state = inputs.get("state", features[:, :0])
        return self.policy.act(seen, state, torch.zeros(count, dtype=torch.bool), True)

    def outputs(self, action: Tensor, state: Tensor) -> Tensors:
        return self.named(action) | ({"next_state": state} if self.policy.state_size else {})

    def named(self, action: Tensor) -> Tensors:
        """A Dict or a Tuple has an output for each part, such as action.turn or action.0."""
        if not self.in_parts:
            return {"action": action}
        names = [
            ".".join(["action", *map(str, path)]) for path, _ in spaces.leaves(self.action_space)
        ]
        return dict(zip(names, typed_parts(self.action_space, action), strict=True))

    def joined(self, outputs: Tensors) -> Tensor:
        """Undo `named`, to give the task its action."""
        if not self.in_parts:
            return outputs["action"]
        parts = [part for name, part in outputs.items() if name != "next_state"]
        return torch.cat([part.reshape(len(part), -1).float() for part in parts], dim=1)


def play_episode(deployed: Deployed, env: BatchedEnv) -> tuple[Tensors, Tensors]:
    """Return the policy's inputs and outputs on the CPU, with a row for each step of env 0."""
    seen, state = env.reset(SCORING_SEED), torch.zeros(1, deployed.policy.state_size)
    given, taken = [], []
    for _ in range(MOST_CHECKED_STEPS):
        given.append(deployed.inputs(seen.at(slice(1)).map(Tensor.cpu), state))
        taken.append(deployed(given[-1]))
        action = deployed.joined(taken[-1]).repeat_interleave(env.num_envs, dim=0)
        step = env.step(action.to(env.device))
        seen, state = step.observation, taken[-1].get("next_state", state)
        if step.terminated[0] or step.truncated[0]:
            break
    inputs, outputs = (
        {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
        for rows in (given, taken)
    )
    return inputs, outputs


def largest_error(
    where: str, results: Tensors, deployed: Deployed, inputs: Tensors, expected: Tensors
) -> float:
    """Compare an export's results over an episode with the policy's, and raise if they differ."""
    worst = 0.0
    for name, wanted in expected.items():
        result = results[name].reshape(wanted.shape)
        errors = (result.double() - wanted.double()).abs().reshape(len(wanted), -1).amax(1)
        scale = max(float(wanted.abs().max()), 1) if wanted.is_floating_point() else 1
        if not wanted.is_floating_point():
            for t in errors.nonzero().flatten().tolist()[:MOST_TIES]:
                nearby = deployed(_nudged({key: rows[t] for key, rows in inputs.items()}))[name]
                errors[t] *= not any(map(result[t].long().equal, nearby))
        error = float(errors.max())
        if not error <= TOLERANCE * scale:
            raise RunError(
                f"{where} the {name} is off by {error:.2g}, so nothing was written. "
                "rl_runner.load_policy can still run this policy."
            )
        worst = max(worst, error)
    return worst


def _nudged(step: Tensors, count: int = 256) -> Tensors:
    """Return many copies of one step's inputs, which differ by little more than rounding.

    Rounding decides between options that tie, so any choice that these give is the policy's own.
    """
    generator = torch.Generator().manual_seed(0)
    copies = {name: row.expand(count, *row.shape).clone() for name, row in step.items()}
    for rows in copies.values():
        if rows.is_floating_point():
            rows *= 1 + NUDGE * torch.randn(rows.shape, generator=generator)
    return copies


@contextmanager
def tracing() -> Iterator[None]:
    """PyTorch's exporter is kept quiet, since a user can do nothing about its workings."""
    # SB3's policies build distributions, whose checks of their arguments branch on values.
    Distribution.set_default_validate_args(False)
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stderr(StringIO()),
            redirect_stdout(StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)
