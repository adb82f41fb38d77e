"""A teacher's policy, fed from whichever parts of the student's task hold its inputs."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium.spaces import Space, flatdim
from torch import Tensor

from rl_runner.errors import UserError
from rl_runner.interfaces import Observation, Policy, TaskSpec
from rl_runner.interfaces.history import WithHistory
from rl_runner.spaces import as_stored


class Teacher(Policy):
    """`inputs` are places among the task's features followed by its privileged view."""

    inputs: Tensor

    def __init__(self, network: Policy, trained: TaskSpec, inputs: list[int]) -> None:
        super().__init__()
        self.player = WithHistory.if_needed(network, trained)
        self.state_size = self.player.state_size
        self.register_buffer("inputs", torch.tensor(inputs), persistent=False)

    @property
    def network(self) -> Policy:
        return self.player.policy if isinstance(self.player, WithHistory) else self.player

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        features = observation.features
        if observation.privileged is not None:
            features = torch.cat([features.float(), observation.privileged], dim=1)
        seen = observation._replace(features=features.index_select(1, self.inputs), privileged=None)
        return self.player.act(seen, state, first, deterministic)

    def remember(self, state: Tensor, action: Tensor) -> Tensor:
        return self.player.remember(state, action)


def views_of(task: TaskSpec) -> dict[str, list[int]]:
    """Return the places of the newest observation, and those of the privileged view."""
    size = flatdim(task.observation_space)
    return {
        "observation": [*range(size - flatdim(task.frame_space), size)],
        "privileged": [*range(size, size + task.privileged_size)],
    }


def check_actions(trained: TaskSpec, task: TaskSpec) -> None:
    if trained.agents or as_stored(trained.action_space) != as_stored(task.action_space):
        raise UserError(f"It acts in {trained.action_space}, and this task in {task.action_space}.")


def find_inputs(trained: TaskSpec, task: TaskSpec, reads: str | None) -> tuple[list[int], str]:
    """Return where the task holds a teacher's inputs, and their name. `reads` may name a view."""
    views, size = views_of(task), flatdim(trained.frame_space)
    if trained.groups and task.groups and not reads:
        places = _places(task.privileged_groups, views["privileged"])
        places |= _places(task.groups, views["observation"])
        for name, space in trained.groups.items():
            if len(places.get(name, ())) != flatdim(space):
                has = ", ".join(f"{group} ({len(own)})" for group, own in places.items())
                raise UserError(
                    f"It reads the group {name} of {flatdim(space)} numbers, and this task gives "
                    f"{has}. If the task has that group, list it in env.groups.teacher."
                )
        return [place for name in trained.groups for place in places[name]], ", ".join(
            trained.groups
        )
    fitting = [name for name, own in views.items() if len(own) == size and reads in (None, name)]
    if len(fitting) > 1:
        raise UserError(
            f"It reads {size} numbers, and both the observation and the privileged view have that "
            "many. Add algo.teacher_reads=observation or algo.teacher_reads=privileged."
        )
    if not fitting:
        raise UserError(
            f"It reads {size} numbers, but this task's observation has "
            f"{len(views['observation'])} and its privileged view {task.privileged_size}."
        )
    return views[fitting[0]], f"the task's {fitting[0].replace('privileged', 'privileged view')}"


def _places(groups: Mapping[str, Space[Any]], view: list[int]) -> dict[str, list[int]]:
    places = iter(view)
    return {name: [next(places) for _ in range(flatdim(own))] for name, own in groups.items()}
