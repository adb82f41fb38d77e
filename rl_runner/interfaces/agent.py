"""An algorithm, as the training loop sees it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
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


class Iteration(NamedTuple):
    steps: int  # environment steps taken, over all copies
    episodes: Episodes  # those that ended
    statistics: dict[str, float]  # losses and the like
    phase: str = ""  # where a run has several; a helper's name means that it was the one to learn


class Agent(Stateful, Protocol):
    """A learner. Its state holds all that it changes, apart from its policy."""

    policy: Policy
    helpers: Mapping[str, Policy] = {}  # other policies that it trains, which the run also scores

    def iterate(self, progress: float) -> Iteration:
        """Collect experience, then learn from it. `progress` runs from 0 to 1 over the run."""

    def borrow(self, state: State) -> None:
        """Take what it needs from the agent of its config's `lender`, or raise a ValueError."""
        return None


class Accepts(NamedTuple):
    """What an algorithm can work with, so that a wrong pairing is refused before it starts."""

    actions: tuple[type[Space[Any]], ...]
    recurrent: bool = False
    masks: bool = False
    multi_agent: bool = False
    needs_privileged: bool = False


@dataclass
class AgentConfig(ABC):
    accepts: ClassVar[Accepts]

    kind: str = setting("", "Which schema this section follows.", fixed=True)

    def fit_sizes(self, network: CoreConfig, num_envs: int) -> None:  # noqa: B027 (optional)
        """Fill in the sizes that were left null, and raise a UserError for any that do not fit."""

    def lender(self) -> str | None:
        """An earlier run that a new one's agent borrows from."""
        return None

    @abstractmethod
    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        """Make an untrained policy, on the CPU."""

    @abstractmethod
    def memory(self, spec: TaskSpec, policy: Any, num_envs: int) -> tuple[int, str]:
        """Estimate the bytes of stored experience, and name the keys that would lower them."""

    @abstractmethod
    def build_agent(self, policy: Any, env: BatchedEnv, seed: int) -> Agent:
        """Make the learner for a policy from `build_policy`, on that policy's device."""
