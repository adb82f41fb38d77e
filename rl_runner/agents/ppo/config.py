"""The settings of `algo=ppo`, `mappo` and `ippo`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from rl_runner import spaces
from rl_runner.agents.on_policy import OnPolicyConfig
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.agents.ppo.policy import ActorCritic
from rl_runner.agents.ppo.team import TeamPpo, sharing_groups
from rl_runner.agents.ppo.team_policy import TeamActorCritic
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.backends.runtime import Runtime
from rl_runner.errors import UserError
from rl_runner.experience.sizes import fit_batch, fit_length
from rl_runner.interfaces import Accepts, Agent, BatchedEnv, CoreConfig, TaskSpec
from rl_runner.networks.afterstate import AfterstateConfig
from rl_runner.networks.mlp import MlpConfig
from rl_runner.settings import setting


@dataclass
class SinglePpoConfig(OnPolicyConfig):
    """PPO's keys, without those that only a team needs."""

    accepts: ClassVar[Accepts] = Accepts(
        spaces.SIMPLE_SPACES + spaces.COMPOSITE_SPACES,
        recurrent=True,
        masks=True,
        unbounded=True,
        previous_action=True,
        shared=True,
    )

    learning_rate: float = setting(2e-3, "Adam's step size at the start.", above=0)
    lr_schedule: str = setting(
        "linear",
        "How the learning rate falls to 0 over the run. `adaptive` instead moves it at each "
        "minibatch, to keep the KL near desired_kl.",
        choices=(*SCHEDULES, "adaptive"),
    )
    desired_kl: float = setting(0.01, "The KL that an adaptive learning rate aims at.", above=0)
    adam_eps: float = setting(1e-5, "The ε in Adam's denominator.", above=0)
    separate_clipping: bool = setting(
        False, "The actor's and the critic's gradients each have their own limit.", fixed=True
    )
    sequence_length: int | None = setting(
        None,
        "The steps that gradients flow through in a recurrent network. Null takes the fitting "
        "length that is nearest to preferred_length.",
        low=1,
    )
    preferred_length: int = setting(
        32, "The length to aim for, if sequence_length is null.", low=8, fixed=True
    )
    gae_lambda: float = setting(
        0.95, "The λ of GAE. A higher one gives less bias and more variance.", low=0, high=1
    )
    clip_range: float = setting(0.2, "How far a probability ratio may move from 1.", above=0)
    clip_range_vf: float | None = setting(
        None, "How far a value may move from the one in the rollout. Null is no limit.", above=0
    )
    clip_schedule: str = setting(
        "constant", "How the clip range falls to 0 over the run.", choices=tuple(SCHEDULES)
    )
    target_kl: float | None = setting(
        None, "An update ends once a minibatch's KL passes 1.5 times this.", above=0
    )
    ent_coef: float = setting(0.0, "The weight of the entropy bonus.", low=0)
    vf_coef: float = setting(0.5, "The weight of the critic's squared error.", low=0)
    log_std_init: float = setting(
        -0.5,
        "The log of the first std of Box actions, in units where the bounds are ±1.",
        low=-10,
        high=3,
        fixed=True,
    )
    init: str = setting(
        "orthogonal",
        "The linear layers start orthogonal, with a small action head, or as PyTorch makes them.",
        choices=("orthogonal", "pytorch"),
        fixed=True,
    )
    std_type: str = setting(
        "log",
        "What is learnt for Box actions: the log of their std, or the std itself.",
        choices=("log", "scalar"),
        fixed=True,
    )
    normalize_advantage: bool = setting(True, "Standardise the advantages.")
    advantage_scope: str = setting(
        "minibatch", "Those that are standardised together.", choices=("minibatch", "rollout")
    )
    normalize_reward: bool = setting(
        True, "Divide rewards by the running std of their discounted sums.", fixed=True
    )
    clip_reward: float | None = setting(
        10.0, "The limit on the size of a normalised reward.", above=0
    )
    critic: str = setting(
        "same",
        "The critic's own network is like the actor's, or is a 64-64 ReLU MLP.",
        choices=("same", "mlp"),
        fixed=True,
    )
    critic_sizes: list[int] | None = setting(
        None, "Give the critic an MLP with these widths, whatever `critic` says.", low=1, fixed=True
    )
    privileged_critic: bool = setting(
        True, "Let the critic read the task's privileged view.", fixed=True
    )
    critic_observes: bool = setting(
        True,
        "A critic reads the actor's observation beside a privileged view. If false, that view "
        "must show it all that it needs.",
        fixed=True,
    )
    symmetry: str | None = setting(
        None, "MODULE:NAME of a function that mirrors observations and actions.", fixed=True
    )
    symmetry_augment: bool = setting(True, "The mirrored samples join each minibatch.")
    symmetry_coef: float = setting(
        0.0,
        "The weight of the squared gap between a mirrored sample's mean action and the mirror of "
        "the original's.",
        low=0,
    )

    def fit_sizes(self, network: CoreConfig, num_envs: int) -> None:
        length = 1
        if network.recurrent:
            length = fit_length(
                self.sequence_length, self.preferred_length, self.n_steps, self.batch_size
            )
            self.sequence_length = length
        self.batch_size = fit_batch(
            self.batch_size, self.n_minibatches, self.n_steps, num_envs, length
        )

    def extra_floats(self, policy: ActorCritic) -> int:
        return policy.joint_state_size

    def critic_core(self, network: CoreConfig) -> CoreConfig:
        if self.critic_sizes is not None:
            activation = getattr(network, "activation", "elu")
            return MlpConfig(hidden_sizes=self.critic_sizes, activation=activation)
        if self.critic == "mlp":
            return MlpConfig(activation="relu")
        return MlpConfig(hidden_sizes=network.layout.after) if network.layout.shared else network

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> ActorCritic:
        if isinstance(network, AfterstateConfig):
            _refuse_layout(network, "network=afterstate")
        policy = ActorCritic(
            spec,
            network,
            self.critic_core(network),
            self.privileged_critic,
            self.log_std_init,
            self.std_type,
            self.critic_observes,
        )
        for layer in policy.modules() if self.init == "pytorch" else ():
            if type(layer) is nn.Linear:
                layer.reset_parameters()
        return policy

    def build_agent(self, policy: ActorCritic, env: BatchedEnv, runtime: Runtime) -> Agent:
        return Ppo(self, policy, env, runtime)


@dataclass
class PpoConfig(SinglePpoConfig):
    accepts: ClassVar[Accepts] = SinglePpoConfig.accepts._replace(any_agent_count=True)

    team_critic: str | None = setting(
        None,
        "With several agents, a critic sees the whole team (algo=mappo) or only its own agent "
        "(algo=ippo). Null is `joint` on such a task.",
        choices=("joint", "local"),
        fixed=True,
    )
    share_weights: bool | None = setting(
        None,
        "With several agents, null shares weights among those whose spaces agree. True insists "
        "that all share them, and false gives each agent its own.",
        fixed=True,
    )

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Any:
        if not spec.agents:
            if self.team_critic or self.share_weights is not None:
                raise UserError(
                    "algo=mappo, algo=ippo and their keys team_critic and share_weights are for "
                    "agents that act at the same time, and this task has one agent to train. "
                    "Use algo=ppo."
                )
            return super().build_policy(spec, network)
        if network.whole_network or isinstance(network, AfterstateConfig):
            raise UserError(f"network={network.kind} cannot serve a team. Use network=mlp.")
        _refuse_layout(network, "A team")
        for key in ("init", "std_type", "critic_observes", "symmetry"):
            if getattr(self, key) != getattr(SinglePpoConfig(), key):
                raise UserError(f"A team cannot use algo.{key}={getattr(self, key)}. Leave it out.")
        return TeamActorCritic(
            spec,
            sharing_groups(spec, self.share_weights),
            actor_core=network,
            critic_core=self.critic_core(network),
            joint=self.team_critic != "local",
            privileged_size=spec.privileged_size if self.privileged_critic else 0,
            log_std_init=self.log_std_init,
        )

    def build_agent(self, policy: Any, env: BatchedEnv, runtime: Runtime) -> Agent:
        if not env.spec.agents:
            return super().build_agent(policy, env, runtime)
        if self.team_critic is None:
            runtime.notes.append(
                f"This task has {len(env.spec.agents)} agents, so algo=ppo trains as algo=mappo "
                "does: each agent acts on its own observation, and its critic sees the whole team. "
                "For critics that see only their own agent, use algo=ippo."
            )
        return TeamPpo(self, policy, env, runtime)


def _refuse_layout(network: CoreConfig, who: str) -> None:
    for key in ("previous_action", "shared"):
        if getattr(network.layout, key):
            raise UserError(f"{who} cannot use network.{key}=true. Leave it out.")
