"""The settings of `algo=sac_discrete`."""

from dataclasses import dataclass
from typing import ClassVar

from rl_runner import spaces
from rl_runner.agents.off_policy import BATCH_SIZE, TAU
from rl_runner.agents.sac_discrete.agent import SacDiscrete
from rl_runner.agents.sac_discrete.policy import SoftActorCritic
from rl_runner.agents.soft import SoftConfig
from rl_runner.backends.runtime import Runtime
from rl_runner.interfaces import Accepts, Agent, BatchedEnv, CoreConfig, Policy, TaskSpec
from rl_runner.settings import setting


@dataclass
class SacDiscreteConfig(SoftConfig):
    accepts: ClassVar[Accepts] = Accepts(
        spaces.DISCRETE_SPACES, recurrent=True, masks=True, previous_action=True
    )

    tau: float = setting(0.02, TAU, above=0, high=1)
    batch_size: int = setting(128, BATCH_SIZE, low=1, high=2**20)
    max_grad_norm: float | None = setting(
        10.0, "The limit on each network's gradient norm.", above=0
    )
    max_grad_value: float | None = setting(None, "The limit on each entry of a gradient.", above=0)
    weight_decay: float = setting(0.01, "AdamW's decay of the networks' weights.", low=0)
    ent_coef: float = setting(0.2, "The entropy's temperature at the start.", above=0, fixed=True)
    target_entropy_share: float | None = setting(
        0.7,
        "The entropy to aim for, as a share of log(legal actions). Null holds the temperature.",
        low=0,
        high=1,
    )

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        return SoftActorCritic(spec, network, self.ent_coef, self.privileged_critic)

    def build_agent(self, policy: SoftActorCritic, env: BatchedEnv, runtime: Runtime) -> Agent:
        return SacDiscrete(self, policy, env, runtime)
