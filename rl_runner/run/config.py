"""The whole config of a run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from rl_runner.adapters.config import SingleAgentConfig
from rl_runner.errors import UserError, suggest
from rl_runner.interfaces import AgentConfig, CoreConfig, EncoderConfig, TaskConfig
from rl_runner.networks import encoder as encoders
from rl_runner.run.checkpoints.config import CheckpointConfig
from rl_runner.run.curriculum import check_curriculum
from rl_runner.run.custom import (
    Target,
    UnloadedAlgorithm,
    algorithm_schema,
    gather_arguments,
    spread_arguments,
)
from rl_runner.run.evaluation.config import MOST_EPISODES as MOST_EPISODES
from rl_runner.run.evaluation.config import EvalConfig
from rl_runner.run.schemas import CUSTOM_SCHEMAS, SCHEMAS, schema_of
from rl_runner.run.stopping import StopConfig
from rl_runner.settings import UnknownKeyError, parse, setting

DEVICES = ("auto", "cpu", "cuda")
LARGEST_SEED = 2**63 - 1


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
        if isinstance(self.env, SingleAgentConfig):
            self.env.for_teacher = type(self.algo).accepts.needs_privileged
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
                schemas[group] = schema_of(group, section)
        try:
            groups: Any = {
                name: parse(schema, values[name], name) for name, schema in schemas.items()
            }
            return parse(RunConfig, values | groups)
        except UnknownKeyError as error:
            raise UserError(f"{error}{_nearest_key(error.key, schemas)}") from None


def changed(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested `values` with `changes` laid over them."""
    merged = dict(values)
    for key, value in changes.items():
        both_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = changed(merged[key], value) if both_sections else value
    return merged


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
