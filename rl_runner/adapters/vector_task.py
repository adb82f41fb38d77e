"""`env=vector` and `env.vectorize=native`: simulators that step all their envs themselves."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from inspect import signature
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode

from rl_runner.adapters.batch import SimulatorBatch
from rl_runner.adapters.config import SingleAgentConfig
from rl_runner.adapters.robots.rsl_rl_env import RslRlSimulator, has_rsl_rl_interface
from rl_runner.adapters.vector_shared import SharedBatch
from rl_runner.errors import UserError, suggest
from rl_runner.interfaces import BatchedEnv, TaskConfig
from rl_runner.settings import setting
from rl_runner.user_code import HANDED, blaming, built, find_maker, import_user_module, is_handed

MODES = {mode.name.lower(): mode for mode in AutoresetMode}
INTERFACE = ("num_envs", "single_observation_space", "single_action_space", "reset", "step")
NAME_A_MODE = (
    "set env.autoreset to same_step (the step that ends an episode returns the next one's first "
    "observation), next_step (the step after it does) or disabled (it waits for a reset)"
)


@dataclass
class SimulatorConfig(SingleAgentConfig):
    """What the configs of vector simulators share."""

    is_costly = True  # A first instance with one env may even choose another physics engine.

    def __post_init__(self) -> None:
        super().__post_init__()
        if "num_envs" in self.kwargs:
            raise UserError("env.kwargs cannot hold num_envs. Set env.num_envs instead.")


@dataclass
class LockstepConfig(SimulatorConfig):
    is_lockstep = True

    stagger: bool | None = setting(
        None,
        "Start the first training episodes at random ages. Null does so if the simulator has "
        "episode_length_buf and max_episode_length.",
        training_only=True,
    )


@dataclass
class VectorConfig(LockstepConfig):
    id: str = setting(
        "",
        "MODULE:NAME of a function or class that takes num_envs and env.kwargs, and gives a "
        "Gymnasium VectorEnv, an SB3 VecEnv, an rsl_rl VecEnv or an Isaac Lab env.",
    )
    autoreset: str | None = setting(
        None,
        "When the simulator resets an env whose episode has ended. Null takes what its "
        "metadata['autoreset_mode'] says.",
        choices=tuple(MODES),
    )
    single_instance: bool | None = setting(
        None,
        "Make only one simulator. Evaluation borrows it, and the training episodes then restart. "
        "Null does so for an rsl_rl VecEnv or an Isaac Lab env.",
        training_only=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if ":" not in self.id:
            raise UserError(
                "env=vector needs a function that makes the simulator, as in "
                "env.id=my_module:make_envs. For a registered task's own vector form, use env=gym "
                f"env.id={self.id or 'ID'} env.vectorize=native."
            )

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        maker = find_maker(self.id)
        arguments = {name: value for name, value in self.kwargs.items() if name != "render_mode"}
        key = id(maker.simulator) if isinstance(maker, Lent) else (id(maker), repr(arguments))
        if self.single_instance or isinstance(maker, Lent) or SharedBatch.is_open(key):
            return SharedBatch(key, lambda: self._make(maker, num_envs, training), training)
        batch = self._make(maker, num_envs, training)
        if self.single_instance is None and _is_robot_simulator(batch.inner):
            return SharedBatch(key, lambda: batch, training)
        return batch

    def evaluation_envs(self, episodes: int) -> int:
        return self.num_envs if self.single_instance else super().evaluation_envs(episodes)

    def for_drawing(self) -> TaskConfig:
        return self if self.single_instance else super().for_drawing()

    def _make(self, maker: Callable[..., Any], num_envs: int, training: bool) -> SimulatorBatch:
        name = self.id.removeprefix(HANDED)
        with blaming(f"Cannot make {name}"):
            taken = signature(maker).parameters
            takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
            size = {"num_envs": num_envs} if takes_any or "num_envs" in taken else {}
            made = maker(**size, **built(self.kwargs))
        from rl_runner.adapters.vector_sb3 import Sb3Simulator, VecEnv  # SB3 loads slowly.

        if has_rsl_rl_interface(made):
            with blaming(f"Cannot play {name}"):
                made = RslRlSimulator(made)
        made = self.wrapped(made, training)
        simulator = Sb3Simulator(made, self.info_metrics) if isinstance(made, VecEnv) else made
        if not hasattr(simulator, "num_envs"):  # `gymnasium.make` hides it behind its wrappers.
            simulator = without_checkers(simulator)
        _check_interface(name, simulator)
        with ExitStack() as cleanup:
            if not isinstance(maker, Lent) and hasattr(simulator, "close"):
                cleanup.callback(simulator.close)
            if training and simulator.num_envs not in (num_envs, self.num_envs):
                raise UserError(
                    f"{name} made {simulator.num_envs} envs, but env.num_envs={self.num_envs}. "
                    f"Let it take an argument num_envs, or set env.num_envs={simulator.num_envs}."
                )
            mode = MODES[self.autoreset] if self.autoreset else _declared_mode(simulator)
            return SimulatorBatch(simulator, mode, self, training, cleanup)


@dataclass
class Lent:
    """Stands in for a maker, where the caller has made the simulator and may need it afterwards."""

    simulator: Any

    def __call__(self) -> Any:
        return self.simulator


def _is_robot_simulator(inner: Any) -> bool:
    """An Isaac Lab env is a single Gymnasium env whose values are batches."""
    return isinstance(inner, RslRlSimulator | gymnasium.Env)


def without_checkers(made: Any) -> Any:
    while type(made).__name__ in ("OrderEnforcing", "PassiveEnvChecker"):
        made = made.env
    return made


def native_batch(
    config: SingleAgentConfig, env_id: str, num_envs: int, training: bool
) -> SimulatorBatch:
    """Make the vector form that a registered task names as its `vector_entry_point`."""
    module, _, task_id = env_id.rpartition(":")
    if module and not is_handed(env_id):
        import_user_module(module)
    if is_handed(env_id) or task_id not in gymnasium.registry:
        hint = "" if is_handed(env_id) else suggest(task_id, gymnasium.registry)
        raise UserError(
            f"env.vectorize=native needs a registered id, and {task_id} is not one.{hint} For a "
            "function that makes a vector simulator, use env=vector."
        )
    with blaming(f"Cannot make {task_id}"):
        if gymnasium.spec(task_id).vector_entry_point is None:
            raise UserError(
                f"{task_id} has no vector form of its own (a vector_entry_point), so it cannot "
                "have env.vectorize=native. Use sync or subproc."
            )
        made = gymnasium.make_vec(task_id, num_envs, "vector_entry_point", **built(config.kwargs))
    simulator = config.wrapped(made, training)
    with ExitStack() as cleanup:
        cleanup.callback(simulator.close)
        mend = f"or make it in a function of your own for env=vector, and {NAME_A_MODE}"
        mode = _declared_mode(simulator, mend)
        return SimulatorBatch(simulator, mode, config, training, cleanup)


def _declared_mode(simulator: Any, mend: str = f"or {NAME_A_MODE}") -> AutoresetMode:
    # An attribute comes first, since Gymnasium's and ale-py's envs write to a shared `metadata`.
    declared = getattr(getattr(simulator, "unwrapped", simulator), "autoreset_mode", None)
    metadata = getattr(simulator, "metadata", {})
    if declared is None and metadata is not gymnasium.vector.VectorEnv.metadata:
        declared = metadata.get("autoreset_mode")
    if declared is None and _is_robot_simulator(getattr(simulator, "unwrapped", simulator)):
        declared = AutoresetMode.SAME_STEP
    try:
        return AutoresetMode(declared)
    except ValueError:
        raise UserError(
            f"It is unknown how {type(simulator).__name__} resets an env whose episode has ended, "
            f"since its metadata['autoreset_mode'] is {declared!r}. Make that one of "
            f"gymnasium.vector.AutoresetMode, {mend}."
        ) from None


def _check_interface(name: str, made: Any) -> None:
    if missing := [part for part in INTERFACE if not hasattr(made, part)]:
        mend = "Make it return a gymnasium.vector.VectorEnv, or a VecEnv of SB3 or of rsl_rl."
        if isinstance(made, gymnasium.Env) and "num_envs" in missing:
            mend = "For a single env, use env=gym."
        raise UserError(
            f"{name} gave {made!r:.100}, which is no vector simulator: it has no {missing[0]}. "
            f"{mend}"
        )
