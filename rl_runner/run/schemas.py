"""The config class of each choice of `algo`, `network`, `encoder` and `env`."""

from collections.abc import Mapping
from typing import Any

from rl_runner.adapters.atari import AtariConfig
from rl_runner.adapters.envpool_task import EnvPoolConfig
from rl_runner.adapters.gym_task import GymConfig
from rl_runner.adapters.pettingzoo_task import PettingZooConfig
from rl_runner.adapters.robots.mjlab_task import MjlabConfig
from rl_runner.adapters.robots.playground_task import PlaygroundConfig
from rl_runner.adapters.vector_task import VectorConfig
from rl_runner.agents.flash_sac.config import FlashSacConfig
from rl_runner.agents.maddpg.config import MaddpgConfig
from rl_runner.agents.opd.config import OpdConfig
from rl_runner.agents.opd.network import OpdNetworkConfig
from rl_runner.agents.ppo.config import PpoConfig
from rl_runner.agents.pqn import PqnConfig
from rl_runner.agents.reppo.config import ReppoConfig
from rl_runner.agents.sac_discrete.config import SacDiscreteConfig
from rl_runner.agents.sb3 import config as sb3
from rl_runner.envs.drone.config import AnyDroneConfig, DroneConfig, TrackingConfig
from rl_runner.envs.execution.config import ExecutionConfig
from rl_runner.envs.spectrum.config import SpectrumConfig
from rl_runner.envs.trictrac.config import TrictracConfig
from rl_runner.errors import UserError
from rl_runner.networks import encoder as encoders
from rl_runner.networks.afterstate import AfterstateConfig
from rl_runner.networks.cores import CORES
from rl_runner.run.custom import (
    CustomCoreConfig,
    CustomEncoderConfig,
    CustomTaskConfig,
    Target,
    UnloadedAlgorithm,
)

SCHEMAS: dict[str, dict[str, type]] = {
    "algo": {
        "ppo": PpoConfig,
        "pqn": PqnConfig,
        "opd": OpdConfig,
        "reppo": ReppoConfig,
        "flash_sac": FlashSacConfig,
        "sac_discrete": SacDiscreteConfig,
        "maddpg": MaddpgConfig,
        "sac": sb3.SacConfig,
        "td3": sb3.Td3Config,
        "ddpg": sb3.DdpgConfig,
        "dqn": sb3.DqnConfig,
        "a2c": sb3.A2cConfig,
        "sb3_ppo": sb3.Sb3PpoConfig,
    },
    "network": {
        **CORES,
        "opd": OpdNetworkConfig,
        "afterstate": AfterstateConfig,
    },
    "encoder": {
        "auto": encoders.AutoConfig,
        "nature": encoders.NatureConfig,
        "grid": encoders.GridConfig,
        "flat": encoders.FlatConfig,
        "strided": encoders.StridedConfig,
    },
    "env": {
        "drone3d": DroneConfig,
        "drone_track": TrackingConfig,
        "drone_any": AnyDroneConfig,
        "trictrac": TrictracConfig,
        "spectrum": SpectrumConfig,
        "execution": ExecutionConfig,
        "gym": GymConfig,
        "pettingzoo": PettingZooConfig,
        "vector": VectorConfig,
        "envpool": EnvPoolConfig,
        "atari": AtariConfig,
        "mjlab": MjlabConfig,
        "playground": PlaygroundConfig,
    },
}
CUSTOM_SCHEMAS: dict[str, type[Target]] = {
    "network": CustomCoreConfig,
    "encoder": CustomEncoderConfig,
    "env": CustomTaskConfig,
    "writer": Target,
    "algo": UnloadedAlgorithm,
}


def schema_of(group: str, section: Any) -> type:
    kinds = SCHEMAS[group]
    kind = section.get("kind") if isinstance(section, Mapping) else None
    if not isinstance(kind, str) or kind not in kinds:
        raise UserError(
            f"{group}.kind is {kind!r}, but this version knows only {', '.join(kinds)}. "
            f"A file of your own in the {group} group should list one of ours in its defaults"
            f"{', or have a _target_' if group in CUSTOM_SCHEMAS else ''}."
        )
    return kinds[kind]
