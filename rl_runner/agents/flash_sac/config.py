"""The settings of `algo=flash_sac`."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from gymnasium.spaces import Box

from rl_runner.agents import off_policy as shared
from rl_runner.agents.flash_sac.agent import FlashSac
from rl_runner.agents.flash_sac.policy import Actor, Critics, FlashPolicy
from rl_runner.agents.flash_sac.trunk import Trunk
from rl_runner.agents.soft import HINDSIGHT, PRIVILEGED_CRITIC, SoftConfig
from rl_runner.backends.runtime import Runtime
from rl_runner.interfaces import Accepts, Agent, BatchedEnv, CoreConfig, Policy, TaskSpec
from rl_runner.settings import setting

USUAL_WIDTH = (
    f"Null is 128, or 64 if an observation and an action have at most {shared.FEW_INPUTS} numbers "
    "in all."
)


@dataclass
class FlashSacConfig(SoftConfig):
    accepts: ClassVar[Accepts] = Accepts((Box,), recurrent=True, previous_action=True)

    learning_rate: float = setting(3e-3, "Adam's step size at the start.", above=0)
    lr_floor: float = setting(
        0.0, "The share of the learning rate that is left when the schedule ends.", low=0, high=1
    )
    max_grad_norm: float | None = setting(
        None, "The limit on each network's gradient norm.", above=0
    )
    batch_size: int = setting(128, shared.BATCH_SIZE, low=2, high=2**20)
    buffer_size: int = setting(1_000_000, shared.BUFFER_SIZE, low=1, fixed=True)
    learning_starts: int | None = setting(None, shared.LEARNING_STARTS, low=0)
    train_freq: int = setting(8, shared.TRAIN_FREQ, low=1)
    gradient_steps: int | None = setting(
        None, shared.GRADIENT_STEPS, low=1, high=shared.MOST_GRADIENT_STEPS
    )
    n_steps: int | None = setting(None, shared.N_STEPS, low=1, high=1000)
    privileged_critic: bool = setting(True, PRIVILEGED_CRITIC, fixed=True)
    hindsight: bool | None = setting(None, HINDSIGHT, fixed=True)
    policy_delay: int = setting(2, "The actor learns at one in so many updates.", low=1)
    ent_coef: float = setting(0.01, "The entropy's temperature at the start.", above=0, fixed=True)
    target_std: float = setting(
        0.15, "The temperature aims at the entropy of a Gaussian with this std.", above=0, high=0.48
    )
    noise_steps: int = setting(
        16, "The most steps for which exploration noise is held.", low=1, high=1000
    )
    actor_width: int | None = setting(
        None, f"The width of the actor's blocks. {USUAL_WIDTH}", low=1, fixed=True
    )
    critic_width: int | None = setting(
        None, f"The width of the critics' blocks. {USUAL_WIDTH}", low=1, fixed=True
    )
    blocks: int = setting(2, "The blocks in each network.", low=1, high=100, fixed=True)
    residual: bool = setting(
        False,
        "Each block has two layers and a skip, and is four times as wide inside. If false, "
        "each is one layer.",
        fixed=True,
    )
    bins: int = setting(48, "The bins of each critic's histogram.", low=2, high=4096, fixed=True)
    joint_batch: bool = setting(
        True,
        "Present and next steps pass through the critics as one batch, which doubles their cost. "
        "If false, the targets use running statistics.",
    )
    rescale_norms: bool = setting(
        False,
        "After each step, rescale each norm's scale and shift to a length of √width.",
        fixed=True,
    )
    least_log_std: float = setting(
        -5.0, "The log of the actor's least std.", low=-20, high=0, fixed=True
    )
    restart_sums: bool = setting(
        False, "The sums that scale rewards restart at a time limit, and not only at a termination."
    )
    norm_momentum: float = setting(
        0.01, "The share of a batch's statistics that the running ones take.", above=0, high=1
    )

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        usual = 64 if shared.task_size(spec) <= shared.FEW_INPUTS else 128
        actor_width, critic_width = self.actor_width or usual, self.critic_width or usual
        trunk = partial(Trunk, depth=self.blocks, residual=self.residual)
        actor = Actor(spec, network, partial(trunk, width=actor_width), self.least_log_std)
        twin = partial(trunk, outputs=self.bins, width=critic_width)
        critics = Critics(spec, network, twin, self.privileged_critic)
        return FlashPolicy(spec, actor, critics, self.ent_coef)

    def build_agent(self, policy: FlashPolicy, env: BatchedEnv, runtime: Runtime) -> Agent:
        return FlashSac(self, policy, env, runtime)
