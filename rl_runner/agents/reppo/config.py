"""The settings of `algo=reppo`."""

from dataclasses import dataclass
from typing import ClassVar

from gymnasium.spaces import Box

from rl_runner.agents.on_policy import OnPolicyConfig
from rl_runner.agents.reppo.agent import Reppo
from rl_runner.agents.reppo.policy import Critic, PathwisePolicy, ValueHead
from rl_runner.agents.reppo.value_heads import HistogramValue, ScalarValue
from rl_runner.backends.runtime import Runtime
from rl_runner.errors import UserError
from rl_runner.interfaces import Accepts, Agent, BatchedEnv, CoreConfig, Policy, TaskSpec
from rl_runner.settings import setting


@dataclass
class ReppoConfig(OnPolicyConfig):
    accepts: ClassVar[Accepts] = Accepts((Box,))

    learning_rate: float = setting(2e-3, "Adam's step size at the start.", above=0)
    n_steps: int = setting(32, "The steps that each env takes in one rollout.", low=1)
    gamma: float = setting(0.98, "The discount for each step.", low=0, high=1)
    gae_lambda: float = setting(0.95, "The λ of the returns.", low=0, high=1)
    min_std: float = setting(0.1, "The least std of an action, before its tanh.", low=0, fixed=True)
    ent_coef: float = setting(0.01, "The entropy's temperature at the start.", above=0, fixed=True)
    target_entropy: float = setting(-0.5, "The entropy to aim for in each action entry, in nats.")
    kl_coef: float = setting(0.01, "The KL multiplier at the start.", above=0, fixed=True)
    target_kl: float = setting(0.1, "The limit on an update's KL.", above=0)
    kl_form: str = setting(
        "clipped",
        "The KL term replaces the objective past the limit, is always added, or is absent.",
        choices=("clipped", "full", "value"),
    )
    kl_samples: int = setting(16, "The draws that estimate each state's KL.", low=1, high=4096)
    critic: str = setting(
        "hl_gauss",
        "The critic learns a histogram by cross-entropy, or one number by squared error.",
        choices=("hl_gauss", "scalar"),
        fixed=True,
    )
    bins: int = setting(51, "The bins of the critic's histogram.", low=2, high=4096, fixed=True)
    vmin: float | None = setting(
        None,
        "The histogram's lowest value, in scaled rewards. Null follows the returns.",
        fixed=True,
    )
    vmax: float | None = setting(
        None,
        "The histogram's highest value, in scaled rewards. Null follows the returns.",
        fixed=True,
    )
    reward_scale: float | None = setting(
        None,
        "This multiplies rewards. Null is 1 with a fixed range, or else follows the first rewards.",
        above=0,
        fixed=True,
    )
    aux_coef: float = setting(1.0, "The weight of predicting the next features and reward.", low=0)
    privileged_critic: bool = setting(
        True, "Let the critic read the task's privileged view.", fixed=True
    )

    def __post_init__(self) -> None:
        mend = "or leave both null, and the range will set itself."
        if (self.vmin is None) != (self.vmax is None):
            raise UserError(f"Give algo.vmin and algo.vmax together, {mend}")
        if self.vmin is not None and self.vmax is not None and self.vmin >= self.vmax:
            raise UserError(
                f"The value range from algo.vmin={self.vmin:g} to algo.vmax={self.vmax:g} is "
                f"empty. Put the first below the second, {mend}"
            )

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        ends = None if self.vmin is None or self.vmax is None else (self.vmin, self.vmax)

        def value_head(core: CoreConfig, inputs: int) -> ValueHead:
            if self.critic == "scalar":
                return ScalarValue(core, inputs)
            return HistogramValue(core, inputs, self.bins, ends)

        critic = Critic(spec, network, self.privileged_critic, value_head)
        policy = PathwisePolicy(spec, network, critic, self.min_std, [self.ent_coef, self.kl_coef])
        policy.reward_scale.fill_(self.reward_scale or float(ends is not None))
        return policy

    def extra_floats(self, policy: PathwisePolicy) -> int:
        return 4 * self.bins + 6 * policy.critic.width

    def build_agent(self, policy: PathwisePolicy, env: BatchedEnv, runtime: Runtime) -> Agent:
        return Reppo(self, policy, env, runtime)
