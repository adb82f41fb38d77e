"""The drone's tasks: their settings, and the choice of how their envs run."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from functools import partial

from rl_runner.adapters.env_group import Recipe
from rl_runner.adapters.hosted import VectorizedConfig
from rl_runner.envs.drone.batch import DroneBatch
from rl_runner.envs.drone.gym_env import INFO_METRICS, DroneEnv
from rl_runner.envs.drone.parameters import SENSED_SIZE
from rl_runner.envs.drone.settings import AnySettings, DroneSettings, TrackingSettings
from rl_runner.envs.drone.workers import DronesInWorkers, SeparateDrones
from rl_runner.errors import UserError
from rl_runner.interfaces import BatchedEnv, NativeTaskConfig, TaskConfig
from rl_runner.settings import setting


@dataclass
class DroneConfig(DroneSettings, VectorizedConfig, NativeTaskConfig):
    vectorize: str = setting(
        "native",
        "`native` steps all drones as one compiled batch, `sync` steps them one by one as "
        "Gymnasium envs, and `subproc` shares them among worker processes.",
        choices=("native", "sync", "subproc"),
        incidental=True,
    )

    def prepare(self) -> None:
        super().prepare()
        self.read_files()

    def forget_files(self, keys: Collection[str]) -> None:
        self.files = {key: kept for key, kept in self.files.items() if key not in keys}

    def inputs_for(self, trained_on: TaskConfig) -> list[int] | None:
        """A policy that was trained to sense the velocity finds it in the privileged view."""
        if not isinstance(trained_on, DroneConfig):
            return None
        for key in ("control", "preview", "action_history"):
            if getattr(self, key) != (theirs := getattr(trained_on, key)):
                raise UserError(f"The teacher was trained with env.{key}={theirs}. Use the same.")
        size = self.task().observation_size
        sensed = 0 if trained_on.hide_velocity or not self.hide_velocity else size
        return [*range(sensed, sensed + SENSED_SIZE), *range(SENSED_SIZE, size)]

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        # All three ways fly the very same episodes, so evaluation takes the fastest.
        if self.vectorize == "native" or not training:
            return DroneBatch(self, num_envs, stagger=training)
        time_limit = self.task().episode_steps
        settings = {entry.name: getattr(self, entry.name) for entry in fields(DroneSettings)}
        recipe = Recipe(
            partial(DroneEnv, **settings),
            metrics=INFO_METRICS,
            first_options={"stagger": True},
            time_limit=time_limit,
        )
        batch_type = DronesInWorkers if self.vectorize == "subproc" else SeparateDrones
        return batch_type(recipe, num_envs, self)


@dataclass
class TrackingConfig(TrackingSettings, DroneConfig):
    pass


@dataclass
class AnyDroneConfig(AnySettings, DroneConfig):
    pass
