"""The keys that all outside tasks share."""

from dataclasses import dataclass, field, replace
from typing import Any

from rl_runner.adapters.action_bounds import parse_bounds
from rl_runner.adapters.groups import GroupsConfig
from rl_runner.errors import UserError
from rl_runner.interfaces import TaskConfig
from rl_runner.settings import setting
from rl_runner.user_code import blaming, constructor


@dataclass
class OutsideTaskConfig(TaskConfig):
    kwargs: dict[str, Any] = setting({}, "The arguments that the task is made with.")
    info_metrics: list[str] = setting(
        ["is_success"],
        "These keys of an episode's last `info` become metrics. A dot reaches into a dictionary.",
    )

    fingerprint: str | None = setting(
        None, "A run that is given its task in Python records this, to tell that task from others."
    )

    def __post_init__(self) -> None:
        if taken := {"return", "length"} & set(self.info_metrics):
            raise UserError(f"env.info_metrics cannot hold {taken.pop()}: that name is our own.")

    @property
    def metric_keys(self) -> dict[str, str]:
        """For each metric's name, this has the key of `info` to read."""
        return {"success_rate" if key == "is_success" else key: key for key in self.info_metrics}

    def for_drawing(self) -> TaskConfig:
        return replace(self, kwargs=self.kwargs | {"render_mode": "rgb_array"})


@dataclass
class SingleAgentConfig(OutsideTaskConfig):
    for_teacher = False  # A run sets this if its privileged view is for a teacher.

    wrappers: list[Any] = setting(
        [],
        "The wrappers to apply, innermost first. Each is a dotted name, or a mapping of a _target_ "
        "and its arguments. One with training_only: true is left out of evaluation and of scores.",
    )
    groups: GroupsConfig = field(default_factory=GroupsConfig)
    action_mask: bool = setting(
        True, "Use the task's action mask, if it has one. If false, any action may be taken."
    )
    action_bounds: Any = setting(
        None, "Bounds for Box actions that have none or wider ones: B for ±B, or [LOW,HIGH]."
    )
    history: int = setting(
        1, "The actor reads this many of its latest observations at once.", low=1, high=100
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_bounds(self.action_bounds)
        for wrapper in self.wrapper_arguments():
            if not isinstance(wrapper.get("_target_"), str):
                raise UserError(
                    f"env.wrappers holds {wrapper}. Each must be a dotted name, or a mapping like "
                    "{_target_: gymnasium.wrappers.FrameStackObservation, stack_size: 4}."
                )
            if not isinstance(wrapper.get("training_only", False), bool):
                raise UserError(f"env.wrappers holds {wrapper}. training_only is true or false.")

    def wrapper_arguments(self) -> list[dict[str, Any]]:
        return [dict(w) if isinstance(w, dict) else {"_target_": w} for w in self.wrappers]

    def wrapped(self, env: Any, training: bool) -> Any:
        """Apply the wrappers to one env, or to a vector simulator."""
        for arguments in self.wrapper_arguments():
            if not arguments.pop("training_only", False):
                env = self.wrap(env, arguments)
            elif training:
                env = self.wrap_for_training(env, arguments)
        return env

    def wrap(self, env: Any, arguments: dict[str, Any]) -> Any:
        with blaming(f"Cannot apply the wrapper {(target := arguments['_target_'])}"):
            wrapped = constructor(target, arguments)(env)
        if not hasattr(wrapped, "step"):
            raise UserError(f"The wrapper {target} must return a Gymnasium env, not {wrapped!r}.")
        return wrapped

    def wrap_for_training(self, env: Any, arguments: dict[str, Any]) -> Any:
        return self.wrap(env, arguments)
