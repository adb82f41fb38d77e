"""The keys that `env=mjlab` and `env=playground` share."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from typing import Any

from gymnasium.vector import AutoresetMode

from rl_runner.adapters.batch import SimulatorBatch
from rl_runner.adapters.vector_task import LockstepConfig
from rl_runner.errors import UserError, suggest
from rl_runner.settings import setting
from rl_runner.user_code import blaming, built, import_user_module


@dataclass
class RobotConfig(LockstepConfig):
    id: str = setting(
        "", "The name of a registered task. With MODULE:NAME, that module is imported first."
    )
    kwargs: dict[str, Any] = setting({}, "Changes to the task's own config, at any depth.")
    device: str = setting(
        "auto",
        "The device that the physics runs on. `auto` is CUDA if there is a GPU.",
        choices=("auto", "cpu", "cuda"),
        incidental=True,
        changeable=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.id:
            raise UserError(f"env={self.kind} needs the name of a task, as env.id=NAME.")

    def batch_of(
        self, make: Callable[[dict[str, Any], str | None], Any], training: bool
    ) -> SimulatorBatch:
        """`make` takes the changes to the task's config and a render mode, and gives a shim."""
        changes = built(self.kwargs)
        with ExitStack() as cleanup:
            with blaming(f"Cannot make {self.id}"), redirect_stdout(StringIO()):
                made = make(changes, changes.pop("render_mode", None))
            cleanup.callback(made.close)
            simulator = self.wrapped(made, training)
            return SimulatorBatch(simulator, AutoresetMode.SAME_STEP, self, training, cleanup)


def registered_name(task_id: str, list_names: Callable[[], Collection[str]]) -> str:
    module, _, name = task_id.rpartition(":")
    if module:
        import_user_module(module)
    if name not in (names := list_names()):
        hint = suggest(name, names, most=3) or f" The tasks are {', '.join(names)}."
        raise UserError(f"There is no task env.id={name}.{hint}")
    return name


def change_config(config: Any, changes: dict[str, Any], key: str = "env.kwargs") -> None:
    """Lay nested changes over a library's config, whose sections are objects or dictionaries."""
    is_object = not hasattr(config, "keys")
    if is_object and not hasattr(config, "__dataclass_fields__"):
        raise UserError(f"{key} is {config!r:.60}, which has no keys. Give it a value.")
    section = vars(config) if is_object else config
    for name, value in changes.items():
        if name not in section:
            known = list(map(str, section.keys()))
            hint = suggest(name, known) or f" It has {', '.join(known)}."
            raise UserError(f"The task's config has no {key}.{name}.{hint}")
        if isinstance(value, dict):
            change_config(section[name], value, f"{key}.{name}")
        else:
            is_tuple = isinstance(section[name], tuple) and isinstance(value, list)
            section[name] = tuple(value) if is_tuple else value
