"""The settings of `algo=opd`."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from rl_runner.agents.opd.agent import Opd
from rl_runner.agents.opd.network import teacher_core
from rl_runner.agents.ppo.config import SinglePpoConfig
from rl_runner.agents.ppo.policy import ActorCritic
from rl_runner.backends.runtime import Runtime
from rl_runner.errors import UserError
from rl_runner.interfaces import Accepts, Agent, BatchedEnv, CoreConfig, TaskSpec
from rl_runner.networks.cores import CORES
from rl_runner.settings import parse, setting


@dataclass
class OpdConfig(SinglePpoConfig):
    accepts: ClassVar[Accepts] = SinglePpoConfig.accepts._replace(needs_privileged=True)

    distillation_weight: float = setting(3.0, "The weight of the imitation loss at first.", low=0)
    imitation_loss: str = setting(
        "distance",
        "For Box actions: the squared distance between the two mean actions, or minus the "
        "log-probability of the teacher's. Discrete actions always take the second.",
        choices=("distance", "likelihood"),
    )
    imitation_share: float = setting(
        0.0, "For this share of its steps, the student only imitates.", low=0, high=1
    )
    distillation_fade: float | None = setting(
        0.7,
        "The imitation's weight then falls to 0 at this share of them. Null keeps it constant.",
        above=0,
        high=1,
    )
    teacher_share: float = setting(
        0.3, "The share of the run's steps that train the teacher.", above=0, high=0.9, fixed=True
    )
    teacher_network: dict[str, Any] = setting(
        {"kind": "mlp"},
        "The teacher's `network`, as its kind and its keys. The kind `same` is the student's.",
        fixed=True,
    )
    teacher_algo: dict[str, Any] = setting(
        {},
        "The keys of PPO in which the teacher's training differs from the student's.",
        fixed=True,
    )
    teacher: str | None = setting(
        None,
        "Any run to take the teacher from. The student then has all the steps.",
        fixed=True,
        text=True,
    )
    teacher_reads: str | None = setting(
        None,
        "What that run's policy is given. Null goes by the groups' names, or else by size.",
        choices=("observation", "privileged"),
        fixed=True,
    )

    def __post_init__(self) -> None:
        if self.symmetry:
            raise UserError("algo=opd cannot use algo.symmetry. Leave it out, or use algo=ppo.")
        if self.teacher:  # It may need no more than the observation.
            vars(self)["accepts"] = SinglePpoConfig.accepts

    def fit_sizes(self, network: CoreConfig, num_envs: int) -> None:
        super().fit_sizes(network, num_envs)
        self.for_teacher(self.teacher_core(network), num_envs)

    def teacher_core(self, students: CoreConfig) -> CoreConfig:
        kind = self.teacher_network.get("kind", "mlp")
        if kind == "same" or students.whole_network:
            return teacher_core(students)
        if not isinstance(kind, str) or kind not in CORES:
            raise UserError(
                f"algo.teacher_network.kind must be one of same, {', '.join(CORES)}, not {kind!r}."
            )
        return parse(CORES[kind], self.teacher_network, "algo.teacher_network")

    def for_teacher(self, core: CoreConfig | None = None, num_envs: int = 0) -> SinglePpoConfig:
        """Return the settings that the teacher trains with. Given its core, their sizes fit."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(SinglePpoConfig)}
        if self.teacher_algo.keys() & {"n_steps", "n_minibatches"}:
            values |= {"batch_size": None, "sequence_length": None}
        settings = parse(SinglePpoConfig, values | self.teacher_algo, "algo.teacher_algo")
        if core:
            settings.fit_sizes(core, num_envs)
        return settings

    def build_teacher(self, spec: TaskSpec, students: CoreConfig) -> ActorCritic:
        return self.for_teacher().build_policy(spec, self.teacher_core(students))

    def build_agent(self, policy: ActorCritic, env: BatchedEnv, runtime: Runtime) -> Agent:
        return Opd(self, policy, env, runtime)
