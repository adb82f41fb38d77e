"""Whether an algorithm can work with a task, and what to use if it cannot."""

from typing import Any

from gymnasium.spaces import Box

from rl_runner import spaces
from rl_runner.errors import UserError
from rl_runner.interfaces import Accepts, TaskSpec
from rl_runner.run.config import RunConfig
from rl_runner.run.schemas import SCHEMAS

NO_BOUNDS = "has no finite bounds"


def _action_spaces(spec: TaskSpec) -> list[Any]:
    joint: Any = spec.action_space
    return list(joint.values()) if spec.agents else [joint]


def _objection(accepts: Accepts, spec: TaskSpec) -> str | None:
    if bool(spec.agents) != accepts.multi_agent and not accepts.any_agent_count:
        return "this task has several agents" if spec.agents else "this task has one agent"
    for space in _action_spaces(spec):
        if not (isinstance(space, accepts.actions) and spaces.can_act_in(space)):
            return f"it cannot act in {space}"
        boxes = [leaf for _, leaf in spaces.leaves(space) if isinstance(leaf, Box)]
        if not accepts.unbounded and not all(box.is_bounded() for box in boxes):
            return f"the action space {space} {NO_BOUNDS}"
    if spec.masked and not accepts.masks:
        return "it would ignore the task's action mask"
    if accepts.needs_privileged and not spec.privileged_size:
        return "the task has no privileged view for a teacher"
    return None


def _algorithms_for(spec: TaskSpec) -> str:
    fitting = [
        f"algo={'mappo' if kind == 'ppo' and spec.agents else kind}"
        for kind, schema in SCHEMAS["algo"].items()
        if not _objection(schema.accepts, spec)  # type: ignore[attr-defined]
    ]
    return " or ".join(fitting)


def _advice(spec: TaskSpec) -> str:
    if fitting := _algorithms_for(spec):
        return f"Use {fitting}"
    if spec.agents:
        return f"Wrap the task so that each agent acts in {spaces.SIMPLE_NAMES}"
    return "Wrap its actions (env.wrappers)"


def check_pairing(config: RunConfig, spec: TaskSpec) -> None:
    algo = config.algo
    if objection := _objection(algo.accepts, spec):
        advice = _advice(spec)
        if objection.endswith(NO_BOUNDS) and hasattr(config.env, "action_bounds"):
            advice += ", or give the range that good actions lie in, as in env.action_bounds=1"
        raise UserError(f"algo={algo.kind} does not fit the task: {objection}. {advice}.")
