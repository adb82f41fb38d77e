"""The whole config of a run, and the table of what each group can hold."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from rl_runner.adapters.atari import AtariConfig
from rl_runner.adapters.envpool_task import EnvPoolConfig
from rl_runner.adapters.gym_task import GymConfig
from rl_runner.adapters.pettingzoo_task import PettingZooConfig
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
from rl_runner.envs.drone.config import DroneConfig, TrackingConfig
from rl_runner.envs.execution.config import ExecutionConfig
from rl_runner.envs.spectrum.config import SpectrumConfig
from rl_runner.envs.trictrac.config import TrictracConfig
from rl_runner.errors import UserError, suggest
from rl_runner.interfaces import AgentConfig, CoreConfig, EncoderConfig, TaskConfig
from rl_runner.networks import encoder as encoders
from rl_runner.networks.afterstate import AfterstateConfig
from rl_runner.networks.cfc import CfcConfig
from rl_runner.networks.ltc import LtcConfig
from rl_runner.networks.mlp import MlpConfig
from rl_runner.networks.normed_mlp import NormedMlpConfig
from rl_runner.networks.recurrent import GruConfig, LstmConfig
from rl_runner.run.curriculum import check_curriculum
from rl_runner.run.custom import (
    CustomCoreConfig,
    CustomEncoderConfig,
    CustomTaskConfig,
    Target,
    UnloadedAlgorithm,
    algorithm_schema,
    gather_arguments,
    spread_arguments,
)
from rl_runner.run.stopping import StopConfig
from rl_runner.settings import UnknownKeyError, parse, setting, with_old_behaviour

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
        "mlp": MlpConfig,
        "normed_mlp": NormedMlpConfig,
        "ltc": LtcConfig,
        "cfc": CfcConfig,
        "lstm": LstmConfig,
        "gru": GruConfig,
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
        "trictrac": TrictracConfig,
        "spectrum": SpectrumConfig,
        "execution": ExecutionConfig,
        "gym": GymConfig,
        "pettingzoo": PettingZooConfig,
        "vector": VectorConfig,
        "envpool": EnvPoolConfig,
        "atari": AtariConfig,
    },
}
CUSTOM_SCHEMAS: dict[str, type[Target]] = {
    "network": CustomCoreConfig,
    "encoder": CustomEncoderConfig,
    "env": CustomTaskConfig,
    "writer": Target,
    "algo": UnloadedAlgorithm,
}
DEVICES = ("auto", "cpu", "cuda")
LARGEST_SEED = 2**63 - 1
MOST_EPISODES = 1_000_000


@dataclass
class EvalConfig:
    every: int | None = setting(
        None,
        "The number of steps between evaluations. Null means a tenth of the run, or more if "
        "eval.budget needs it, and 0 evaluates only at the end.",
        low=0,
    )
    budget: float | None = setting(
        0.2,
        "With eval.every null, a run makes fewer than ten evaluations if they could play more than "
        "this share of its steps. Null always makes ten, as do the built-in batched tasks, tasks "
        "with no time limit, and runs with stop.score.",
        above=0,
    )
    fused: bool = setting(
        True,
        "Replay the policy's tensor operations in evaluation, which is faster and rounds a little "
        "differently. It is turned off unless algo.fused is true.",
        incidental=True,
    )
    episodes: int = setting(
        20,
        "The number of episodes in each evaluation. 0 turns evaluation off.",
        low=0,
        high=MOST_EPISODES,
        fixed=True,
    )
    deterministic: bool = setting(
        True, "Evaluation takes the likeliest action if true, and samples one if false.", fixed=True
    )
    max_steps: int = setting(
        10_000,
        "An evaluation episode is cut after this many steps, if the task has no time limit.",
        low=1,
        fixed=True,
    )
    video: bool = setting(
        False, "Film one episode at each evaluation, into the run's videos folder.", incidental=True
    )
    video_format: str = setting(
        "gif", "The kind of file that eval.video writes.", choices=("gif", "mp4"), incidental=True
    )


@dataclass
class CheckpointConfig:
    every: int | None = setting(
        None,
        "The number of steps between saves. Null means a tenth of the run, or five minutes if "
        "that comes sooner.",
        low=1,
    )
    keep: int = setting(
        2, "The number of numbered checkpoints to keep, besides `last` and `best`.", low=0
    )
    replay: bool = setting(
        True, "Save an off-policy algorithm's replay. Without it, a resumed run is not exact."
    )


@dataclass
class RunConfig:
    algo: AgentConfig
    network: CoreConfig
    env: TaskConfig
    encoder: EncoderConfig = setting(encoders.AutoConfig(kind="auto"), "")
    eval: EvalConfig = setting(EvalConfig(), "")
    stop: StopConfig = setting(StopConfig(), "")
    curriculum: dict[str, Any] = setting(
        {},
        "The parameters of the task that move with the steps, in training only. Each has a list "
        "of [STEP, VALUE] points, as in curriculum.wind_scale=[[0,2],[1e6,10]].",
    )
    checkpoint: CheckpointConfig = setting(CheckpointConfig(), "", incidental=True)
    log_episodes: bool = setting(
        False, "Write a row for each training episode to training_episodes.csv.", incidental=True
    )
    writer: Target | None = setting(
        None,
        "A further log writer, which receives every row of metrics: `mlflow`, `wandb` or your own.",
        fixed=True,
        incidental=True,
    )
    device: str = setting(
        "auto",
        "The device to train on. `auto` is CUDA if there is a GPU.",
        choices=DEVICES,
        incidental=True,
    )
    precision: str = setting(
        "auto",
        "The precision of a GPU's matrix products. `auto` is tf32. A CPU always uses fp32.",
        choices=("auto", "fp32", "tf32", "bf16"),
        incidental=True,
    )
    preset: str = setting(
        "tuned", "The preset that fills in the keys you leave out.", fixed=True, incidental=True
    )
    seed: int = setting(
        0,
        "The seed of everything random in the run.",
        low=0,
        high=LARGEST_SEED,
        fixed=True,
        incidental=True,
    )
    steps: int = setting(
        500_000,
        "The total number of steps over all envs. It is rounded up to a whole iteration.",
        low=1,
    )
    threads: int | None = setting(
        None,
        "The number of CPU threads. Null means one for each core that the job may use.",
        low=1,
        high=1024,
        incidental=True,
    )
    rank_timeout: float = setting(
        600.0,
        "In a run of several processes, all end once one has kept the others waiting for this many "
        "seconds. They also wait while rank 0 evaluates.",
        low=1,
        high=1e6,
        incidental=True,
    )
    out: str | None = setting(
        None,
        "The run folder. Null makes a new one in outputs/.",
        fixed=True,
        incidental=True,
        text=True,
    )
    init_from: str | None = setting(
        None,
        "A run folder or checkpoint whose weights the new run starts from.",
        fixed=True,
        text=True,
    )
    trust: bool = setting(
        False, "If true, a checkpoint may import the modules that it names.", incidental=True
    )

    def __post_init__(self) -> None:
        check_curriculum(self.curriculum)
        if self.eval.video and not self.eval.episodes:
            raise UserError("eval.video films each evaluation, so set eval.episodes above 0.")
        if self.stop.score is not None and 0 in (self.eval.episodes, self.eval.every):
            raise UserError(
                "stop.score is checked at each evaluation, and this run makes none while it "
                "trains. Set eval.episodes and eval.every above 0."
            )
        if isinstance(self.algo, UnloadedAlgorithm):
            return
        if not getattr(self.algo, "fused", False):
            self.eval = replace(self.eval, fused=False)
        if self.network.recurrent and not self.algo.accepts.recurrent:
            other = "" if self.algo.accepts.multi_agent else ", or algo=ppo"
            raise UserError(
                f"algo={self.algo.kind} takes only feed-forward networks, and "
                f"network={self.network.kind} is recurrent. Use network=mlp{other}."
            )
        self.algo.fit_sizes(self.network, self.env.num_envs)

    @property
    def title(self) -> str:
        return f"{self.algo.kind}_{self.network.kind}_{self.env.name}"

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self)
        custom = [name for name in CUSTOM_SCHEMAS if isinstance(getattr(self, name), Target)]
        return values | {name: spread_arguments(values[name]) for name in custom}

    @staticmethod
    def from_dict(values: Mapping[str, Any], trusted: bool = False) -> "RunConfig":
        """Check plain values, and interpolate nothing in them.

        A user's algorithm is imported only if they are `trusted`: they are the user's own, or have
        passed `check_trust`. Otherwise the config can be read, but not run.
        """
        values, schemas = dict(values), {}
        for group in ("writer", *SCHEMAS):
            section: Any = values.get(group)
            target = section.get("_target_") if isinstance(section, Mapping) else None
            if target is not None and group == "algo" and trusted:
                schemas[group] = algorithm_schema(target)
            elif target is not None:
                schemas[group] = CUSTOM_SCHEMAS[group]
                kind = {"kind": "custom"} if group in ("network", "encoder", "env") else {}
                values[group] = gather_arguments(CUSTOM_SCHEMAS[group], section) | kind
            elif group in SCHEMAS:
                schemas[group] = _schema(group, section)
        try:
            groups: Any = {
                name: parse(schema, with_old_behaviour(schema, values[name]), name)
                for name, schema in schemas.items()
            }
            return parse(RunConfig, with_old_behaviour(RunConfig, values | groups))
        except UnknownKeyError as error:
            raise UserError(f"{error}{_nearest_key(error.key, schemas)}") from None


def changed(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested `values` with `changes` laid over them."""
    merged = dict(values)
    for key, value in changes.items():
        both_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = changed(merged[key], value) if both_sections else value
    return merged


def _schema(group: str, section: Any) -> type:
    kinds = SCHEMAS[group]
    kind = section.get("kind") if isinstance(section, Mapping) else None
    if not isinstance(kind, str) or kind not in kinds:
        raise UserError(
            f"{group}.kind is {kind!r}, but this version knows only {', '.join(kinds)}. "
            f"A file of your own in the {group} group should list one of ours in its defaults"
            f"{', or have a _target_' if group in CUSTOM_SCHEMAS else ''}."
        )
    return kinds[kind]


def _nearest_key(unknown: str, schemas: Mapping[str, type]) -> str:
    if unknown == "env.id":
        return " This task has no id. To name a Gymnasium task by its id, add env=gym."
    sections = {**schemas, "eval": EvalConfig, "stop": StopConfig, "checkpoint": CheckpointConfig}
    keys = [f"{name}.{key.name}" for name, schema in sections.items() for key in fields(schema)]
    keys += [*RunConfig.__dataclass_fields__, "resume"]
    section, _, name = unknown.rpartition(".")
    name = {"lr": "learning_rate", "n_envs": "num_envs", "total_timesteps": "steps"}.get(name, name)
    if elsewhere := [key for key in keys if key.rpartition(".")[2] == name]:
        return f" Did you mean {elsewhere[0]}?"
    siblings = [key for key in keys if key.rpartition(".")[0] == section] or keys
    listing = ", ".join(key.removeprefix(f"{section}.") for key in siblings)
    return suggest(unknown, siblings, prefix=f"{section}.") or f" The keys here are: {listing}."
