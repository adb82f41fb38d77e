"""The settings of `algo=opd`."""

from dataclasses import dataclass
from typing import ClassVar

from rl_runner import spaces
from rl_runner.agents.opd.agent import Opd
from rl_runner.agents.opd.network import teacher_core
from rl_runner.agents.opd.oracle import OracleView
from rl_runner.agents.ppo.config import SinglePpoConfig
from rl_runner.agents.ppo.policy import ActorCritic
from rl_runner.backends.runtime import Runtime
from rl_runner.interfaces import Accepts, Agent, BatchedEnv
from rl_runner.settings import setting


@dataclass
class OpdConfig(SinglePpoConfig):
    accepts: ClassVar[Accepts] = Accepts(
        spaces.SIMPLE_SPACES, masks=True, needs_privileged=True, shared=True
    )

    privileged_critic: bool = setting(
        False,
        "Let the student's critic read the privileged view, if it has its own core.",
        fixed=True,
    )
    distillation_weight: float = setting(
        0.01, "The weight of minus the log-probability of the teacher's likeliest action.", low=0
    )
    teacher_share: float = setting(
        0.3, "The share of the run's steps that train the teacher.", above=0, high=0.9, fixed=True
    )
    teacher: str | None = setting(
        None,
        "A run to take the teacher from. The student then has all the steps.",
        fixed=True,
        text=True,
    )

    def build_agent(self, policy: ActorCritic, env: BatchedEnv, runtime: Runtime) -> Agent:
        oracle = OracleView(env)
        teacher = self.build_policy(oracle.spec, teacher_core(policy.actor_core))
        return Opd(self, policy, teacher.to(runtime.device), oracle, runtime)
