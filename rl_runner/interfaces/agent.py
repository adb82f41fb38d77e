"""An algorithm, as the training loop sees it. `rl_runner.agents` has drivers that fill it in."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from gymnasium import Space
from torch import Tensor, nn

from rl_runner.interfaces.core import CoreConfig
from rl_runner.interfaces.env import BatchedEnv, Episodes, Observation, TaskSpec
from rl_runner.interfaces.state import State, Stateful
from rl_runner.settings import setting


class Policy(nn.Module, ABC):
    """What evaluation and deployment need of an agent. Its state holds every trained weight."""

    state_size: int

    @abstractmethod
    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the action[N, ...] in the task's own units, and the next state[N, state_size]."""

    def remember(self, state: Tensor, action: Tensor) -> Tensor:
        """Put action[N, ...] in a state from `act`, if the policy reads its previous action."""
        return state

    @staticmethod
    def belongs_to_critic(name: str) -> bool:
        """Whether the parameter or the buffer with this name serves only to estimate values."""
        return bool(re.search(r"(^|\.)(critic|targets|value_head|reward_scale)|^privileged", name))


class Iteration(NamedTuple):
    steps: int  # This counts the steps of all envs.
    episodes: Episodes  # These are the ones that ended.
    statistics: dict[str, float]  # These are the losses and other metrics to log.
    label: str = ""  # The display shows this beside the progress.
    trains_policy: bool = True  # If not, the row is logged under the label, with no evaluation.
    measures: Mapping[str, float] = {}  # These are logged under their own full names.


class OtherRuns(Protocol):
    """An agent's way to stored runs, such as a teacher's."""

    config: Any  # This is the present run's whole config.

    def read(self, source: str, prefer: str) -> tuple[State, State]:
        """Return a description of a run, in plain values, and its "best" or "last" state."""

    def rebuild(self, description: State) -> tuple[Any, TaskSpec]:
        """Return the described run's whole config, and its task's spec."""


class Agent(Stateful, Protocol):
    """A learner. Its state holds all that it changes, apart from its policy."""

    policy: Policy

    def iterate(self, progress: float) -> Iteration:
        """Collect experience, then learn from it. `progress` runs from 0 to 1 over the run."""

    def meet(self, runs: OtherRuns, is_new: bool) -> None:
        """This comes before the first iteration, and before a resumed run's state is loaded."""
        return None

    def start_from_trained(self, has_critic: bool) -> None:
        """A new run has given the actor trained weights, and perhaps the critic too."""
        return None

    def results(self, score: Callable[[Policy], Any]) -> dict[str, Any]:
        """Return more fields for summary.json. The function evaluates any policy."""
        return {}


class Accepts(NamedTuple):
    """What an algorithm can work with, so that a wrong pairing is refused before it starts."""

    actions: tuple[type[Space[Any]], ...]
    recurrent: bool = False
    masks: bool = False
    multi_agent: bool = False
    needs_privileged: bool = False
    unbounded: bool = False  # It can act in a Box that lacks a bound.
    any_agent_count: bool = False  # It takes one agent or several, whatever `multi_agent` says.
    previous_action: bool = False  # Its policy honours network.previous_action.
    shared: bool = False  # Its policy honours network.shared.


@dataclass
class AgentConfig(ABC):
    accepts: ClassVar[Accepts]
    shares_among_ranks: ClassVar[bool] = False  # One run of it can span several processes.

    kind: str = setting("", "The schema that this section follows.", fixed=True)

    @property
    def stores_on_host(self) -> bool:
        """Whether its experience stays in RAM, even beside a GPU."""
        return False

    def fit_sizes(self, network: CoreConfig, num_envs: int) -> None:  # noqa: B027 (optional)
        """Fill in the sizes that were left null, and raise a UserError for any that do not fit."""

    @abstractmethod
    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        """Make an untrained policy, on the CPU."""

    @abstractmethod
    def memory(self, spec: TaskSpec, policy: Any, num_envs: int) -> tuple[int, str]:
        """Estimate the bytes of stored experience, and name the keys that would lower them."""

    @abstractmethod
    def build_agent(self, policy: Any, env: BatchedEnv, runtime: Any) -> Agent:
        """Make the learner for a policy from `build_policy`, which is on the runtime's device."""
