"""What both soft actor-critics add to the off-policy driver: memory, goals and demonstrations."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from rl_runner.agents.off_policy import OffPolicyAgent, OffPolicyConfig
from rl_runner.experience.datasets import Dataset
from rl_runner.experience.demonstrations import Demonstrations
from rl_runner.experience.goals import Goals
from rl_runner.experience.hindsight import HindsightReplay
from rl_runner.experience.relabelling import build_relabeller
from rl_runner.experience.replay import Drawn, Replay, Usage, replay_bytes
from rl_runner.experience.sequences import SequenceReplay
from rl_runner.interfaces import BatchedEnv, State, TaskSpec
from rl_runner.settings import setting

PRIVILEGED_CRITIC = "Let the critics read the task's privileged view."
HINDSIGHT = (
    "Give drawn steps goals that their episodes reached later. Null does so if the task has goals "
    "and the network has no memory."
)


@dataclass
class SoftConfig(OffPolicyConfig):
    privileged_critic: bool = setting(False, PRIVILEGED_CRITIC, fixed=True)
    sequence_length: int = setting(
        16, "A recurrent network learns from this many steps of each sequence.", low=1, high=4096
    )
    burn_in: int = setting(
        4, "It first reads this many steps, only to fill its memory.", low=0, high=4096
    )
    hindsight: bool | None = setting(False, HINDSIGHT, fixed=True)
    hindsight_share: float = setting(
        0.8, "The share of drawn steps that get a new goal.", low=0, high=1
    )
    demonstrations: str | None = setting(
        None, "The id or the folder of a local Minari dataset to learn from as well.", text=True
    )
    demonstration_share: float = setting(
        0.25, "The share of each minibatch that comes from the demonstrations.", above=0, high=1
    )

    def memory(self, spec: TaskSpec, policy: Any, num_envs: int) -> tuple[int, str]:
        size, keys = super().memory(spec, policy, num_envs)
        if not self.demonstrations:
            return size, keys
        shown = replay_bytes(spec, Dataset(self.demonstrations, spec).steps, 1)
        return size + shown, keys if size > shown else "the episodes in algo.demonstrations"


class SoftAgent(OffPolicyAgent):
    """Its `act` must store the action as the extra "action"."""

    goals: Goals | None = None
    demonstrations: Demonstrations | None = None

    @abstractmethod
    def to_stored(self, action: Tensor) -> Tensor:
        """Map action[N, ...], in the task's own units, to the form that `act` stores."""

    def build_replay(self, env: BatchedEnv, usage: Usage) -> Replay:
        config, has_memory = self.config, self.policy.state_size > 0
        wanted = {"privileged": config.privileged_critic, "elapsed": has_memory}
        usage = usage._replace(parts=tuple(name for name, is_read in wanted.items() if is_read))
        kind = self._kind_of_replay(env, has_memory)
        if config.demonstrations:
            dataset = Dataset(config.demonstrations, env.spec)
            if Path(config.demonstrations).exists():  # A resume may start in another folder.
                config.demonstrations = str(Path(config.demonstrations).resolve())
            replay = kind(env.spec, dataset.steps, 1, False, usage)
            example = self.collector.observation
            self.demonstrations = Demonstrations(dataset, replay, self.to_stored, example)
            self.runtime.notes.append(self.demonstrations.description)
        return kind(env.spec, config.buffer_size, env.num_envs, env.has_idle_steps, usage)

    def _kind_of_replay(self, env: BatchedEnv, has_memory: bool) -> Callable[..., Replay]:
        config = self.config
        features, notes = self.collector.observation.features, self.runtime.notes
        relabeller = build_relabeller(env, features, config.hindsight, has_memory, notes)
        if has_memory:
            return partial(SequenceReplay, length=config.sequence_length, burn_in=config.burn_in)
        if relabeller is None:
            return Replay
        self.goals = relabeller.goals
        return partial(HindsightReplay, relabeller=relabeller, share=config.hindsight_share)

    def minibatches(self, count: int) -> Iterator[Drawn]:
        if self.demonstrations is None:
            return super().minibatches(count)
        size = self.config.batch_size
        shown = max(round(size * self.config.demonstration_share), 1)
        self.demonstrations.replay.n_steps = self.replay.n_steps
        examples = self.demonstrations.replay.minibatches(count, shown)
        if shown == size:
            return examples
        return map(self.replay.merged, self.replay.minibatches(count, size - shown), examples)

    def state_dict(self) -> State:
        checksum = self.demonstrations and self.demonstrations.checksum
        return super().state_dict() | {"demonstrations": checksum}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        before = state["demonstrations"]
        if self.demonstrations and before not in (None, self.demonstrations.checksum):
            self.runtime.notes.append(
                f"The dataset {self.config.demonstrations} is not the one that the run has learnt "
                "from, so this resume is not exact."
            )
