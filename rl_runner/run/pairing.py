"""Whether an algorithm can work with a task, and what to use if it cannot."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rl_runner.errors import UserError
from rl_runner.interfaces import Accepts, TaskSpec
from rl_runner.run.config import SCHEMAS, RunConfig


def _action_spaces(spec: TaskSpec) -> list[Any]:
    joint: Any = spec.action_space
    return list(joint.values()) if spec.agents else [joint]


def _objection(accepts: Accepts, spec: TaskSpec) -> str | None:
    if bool(spec.agents) != accepts.multi_agent:
        return "this task has several agents" if spec.agents else "this task has one agent"
    for space in _action_spaces(spec):
        if not isinstance(space, accepts.actions):
            return f"it cannot act in {space}"
    if spec.masked and not accepts.masks:
        return "it would ignore the task's action mask"
    if accepts.needs_privileged and not spec.privileged_size:
        return "the task has no privileged view for a teacher"
    return None


def check_pairing(config: RunConfig, spec: TaskSpec) -> None:
    algo = config.algo
    if objection := _objection(algo.accepts, spec):
        fitting = [
            f"algo={kind}"
            for kind, schema in SCHEMAS["algo"].items()
            if not _objection(schema.accepts, spec)  # type: ignore[attr-defined]
        ]
        if fitting:
            mend = f"Use {' or '.join(fitting)}"
        elif spec.agents:
            mend = (
                "Several agents need Box actions, as +env.kwargs.continuous_actions=true may give"
            )
        else:
            mend = "Wrap its actions (env.wrappers)"
        raise UserError(f"algo={algo.kind} does not fit the task: {objection}. {mend}.")
    for space in _action_spaces(spec):
        if isinstance(space, Box) and not np.isfinite([space.low, space.high]).all():
            raise UserError(
                f"The action space {space} has no finite bounds. Give it some, in the task or "
                "with a wrapper (env.wrappers)."
            )
