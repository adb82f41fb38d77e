"""A batched task. In shapes, N counts envs and T counts steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from rl_runner.errors import UserError, suggest
from rl_runner.interfaces.encoder import EncoderConfig
from rl_runner.interfaces.state import State, Stateful
from rl_runner.settings import setting


class Observation(NamedTuple):
    """What a task shows. Each part has the same leading axes, [N] or [T, N]."""

    features: Tensor  # [..., D] the observation space, flattened by `spaces.Flattener`
    mask: Tensor | None = None  # [..., A] true for each legal action
    privileged: Tensor | None = None  # [..., P] for a critic or a teacher, never for the actor
    elapsed: Tensor | None = None  # [...] time since the last observation; 1 is a usual step
    in_play: Tensor | None = None  # [..., agents] true for those that act; None if all always do
    truncated_agents: Tensor | None = None  # [..., agents] a time limit has just taken them out

    def map(self, change: Callable[[Tensor], Tensor]) -> "Observation":
        return Observation(*(None if part is None else change(part) for part in self))  # type: ignore[arg-type]

    def at(self, index: Any) -> "Observation":
        """Index every part. `at(None)` adds a leading axis."""
        return self.map(lambda part: part[index])


class Step(NamedTuple):
    """The outcome of one action in every env. Later steps never write to these tensors."""

    observation: Observation  # where an episode ended, the first observation of the next
    reward: Tensor  # [N] float32, or [N, agents]
    terminated: Tensor  # [N] the task ended: nothing follows
    truncated: Tensor  # [N] a time limit cut it: the value of `final_observation` follows
    final_observation: Observation  # what the action truly led to, before any reset
    metrics: Mapping[str, Tensor] = {}  # each [N], read where an episode ended; NaN for no value
    partial: Tensor | None = None  # [N] what ended was only part of an episode, so it is not logged
    # [N] The env only reset, and ignored its action, so nothing learns from the step or counts it.
    # Such a step is also terminated and partial. An env is never idle three times in a row.
    idle: Tensor | None = None


@dataclass(frozen=True)
class TaskSpec:
    """All that a policy needs to know of a task.

    With `agents`, both spaces are Dicts by agent, and a batch of actions joins them: [N, total].
    A mask then joins those of the agents whose actions are discrete.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    privileged_size: int = 0
    masked: bool = False
    agents: tuple[str, ...] = ()
    time_limit: int | None = None  # The task is known to end within this many steps.
    score: str = "return_mean"  # This may name one of its metrics instead. Higher is better.
    encoder: EncoderConfig | None = None  # A run puts its choice here as it builds a policy.
    # If the task has observation groups, these have the names and spaces of those that the actor
    # reads, and of those in the privileged view, in the order in which they are flattened.
    groups: Mapping[str, Space[Any]] = field(default_factory=dict)
    privileged_groups: Mapping[str, Space[Any]] = field(default_factory=dict)
    history: int = 1  # Above 1, the observation space is a Tuple of this many, the oldest first.

    @property
    def frame_space(self) -> Space[Any]:
        """The space of one step's observation, without its history."""
        space: Any = self.observation_space
        return space[0] if self.history > 1 else space

    def pack(self, features: Tensor) -> Tensor:
        """Return features[N, D] in the form that a replay buffer stores, which may be smaller."""
        return features

    def unpack(self, packed: Tensor) -> Tensor:
        return packed


Episodes = dict[str, np.ndarray]  # "return", "length" and each metric have a value an episode.
Metrics = dict[str, float | None]  # A metric is None where no episode gave a value.


def _with_failures(episodes: Episodes) -> Episodes:
    """An episode that tells of no success has failed."""
    successes = episodes.keys() & {"success_rate", "is_success"}
    return episodes | {name: np.nan_to_num(episodes[name]) for name in successes}


class BatchedEnv(ABC):
    """N envs of a task that step together, drawing only on their own random generator."""

    spec: TaskSpec
    num_envs: int
    device = torch.device("cpu")  # Its tensors are on this device, and actions arrive there.
    capturable = False  # A task on a GPU sets this if a CUDA graph may hold its step.
    has_idle_steps = False  # A task sets this if its steps have `idle`, as every one then must.
    episode_count: int | None = None  # Evaluation plays each episode of a fixed list once.
    frames_per_second: float = 2  # Its pictures should play at this rate.
    notes: Sequence[str] = ()  # These tell the user such things as what data was loaded.
    objections: Sequence[str] = ()  # Each of these refuses a new run. A resumed one only notes it.
    is_shared = False  # Evaluation plays the very simulator that training does.
    may_stagger = False  # Its `reset` may start episodes part-way through, unknown to us.

    @abstractmethod
    def reset(self, seed: int) -> Observation:
        """Start a new episode in every env. The seed decides all that follows."""

    def on(self, device: torch.device) -> "BatchedEnv":
        """This task with its tensors on that device, if a CUDA graph can then hold its step."""
        return self

    def before_iteration(self, steps: int) -> None:  # noqa: B027 (optional)
        """Training calls this with the steps that it has taken so far."""

    def users_simulator(self) -> Any:
        """Return the object that a user's own code knows as the task."""
        return self

    def take_log(self) -> dict[str, float]:
        """Return the means of what the task has logged itself since the last call, by name."""
        return {}

    def call(self, name: str, /, *args: Any) -> list[Any]:
        """Call a method of the task, or read an attribute. Separate envs give a result each."""
        found = self._attribute(name)
        return [found(*args) if callable(found) else found]

    def ask_first(self, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method that every env answers alike, once for each tuple of arguments."""
        return [self.call(name, *args)[0] for args in calls]

    def set(self, name: str, value: Any) -> None:
        """Change an attribute of the task, as a curriculum or a callback does."""
        self._attribute(name)
        setattr(self, name, value)

    def _attribute(self, name: str) -> Any:
        if not hasattr(self, name):
            raise UserError(f"The task has no attribute {name!r}.{suggest(name, dir(self))}")
        return getattr(self, name)

    def reset_to(self, first_episode: int, seed: int) -> Observation:
        """Reset for an evaluation. With a fixed list, env i starts on `first_episode + i`."""
        return self.reset(seed)

    @abstractmethod
    def step(self, action: Tensor) -> Step:
        """Apply action[N, *action_space.shape], and reset at once each env that finishes."""

    def pause(self, envs: np.ndarray) -> None:  # noqa: B027 (optional)
        """Evaluation ignores the envs marked in envs[N] until the next reset, so they may idle."""

    def summarize(self, values: Episodes) -> Metrics:
        """Turn each episode's values into the task's metrics: by default, means with errors.

        Where only some episodes gave a value, NAME_episodes says how many did.
        """
        metrics: Metrics = {}
        for name, by_episode in _with_failures(values).items():
            known = by_episode[np.isfinite(by_episode)]
            count = len(known)
            metrics[name] = float(known.mean()) if count else None
            metrics[f"{name}_stderr"] = float(known.std(ddof=1) / count**0.5) if count > 1 else None
            if count < len(by_episode):
                metrics[f"{name}_episodes"] = count
        return metrics

    def tabulate(self, episodes: Episodes) -> dict[str, list[Any]]:
        """Return the columns of a table with one row for each episode."""
        return {name: values.tolist() for name, values in _with_failures(episodes).items()}

    def baselines(self) -> Mapping[str, Callable[[Observation], Tensor]]:
        """Return non-learning policies by name, which evaluation plays on the same episodes."""
        return {}

    def render(self) -> np.ndarray | None:
        """Return a picture[height, width, 3] of the first env, if the task can be drawn."""
        return None

    def render_ending(self) -> np.ndarray | None:
        """Draw how the first env's last episode ended, if that picture is worth keeping."""
        return None

    def state_dict(self) -> State:
        """Return {} if the task cannot be saved: its episodes then restart when a run resumes."""
        return {}

    def lasting_parts(self) -> Mapping[str, Stateful]:
        """Return by name what outlasts its episodes, and is saved although they cannot be."""
        return {}

    def load_state_dict(self, state: State) -> None:
        raise NotImplementedError("A task with a state_dict needs a load_state_dict too.")

    def close(self) -> None:  # noqa: B027 (Most tasks hold nothing to release.)
        """Release processes and other resources."""


@dataclass
class TaskConfig(ABC):
    is_costly = False  # If so, a large batch is made without first trying a single env.
    is_lockstep = False  # If so, a step of a few envs takes about as long as a step of many.

    kind: str = setting("", "This names the schema that the section follows.")
    name: str = setting(
        "", "The name that presets and run folders know the task by.", incidental=True
    )
    num_envs: int = setting(
        16, "The number of envs that train side by side.", low=1, training_only=True
    )

    @classmethod
    def own_preset(cls, task_id: str, algo: str) -> dict[str, Any]:
        """Return the settings that a task's library has for it, in the form of a preset's file."""
        return {}

    def prepare(self) -> None:  # noqa: B027 (optional)
        """Before training, fill in whatever a run must record about its data."""

    def forget_files(self, keys: Collection[str]) -> None:  # noqa: B027 (optional)
        """Drop what a run recorded of the files that these keys name, so they are read again."""

    @abstractmethod
    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        """Make `num_envs` envs, for training or for evaluation."""

    def inputs_for(self, trained_on: "TaskConfig") -> list[int] | None:
        """Say where a policy of another task finds its inputs here, if this task knows.

        The places count the features, and then the privileged view.
        """
        return None

    def for_drawing(self) -> "TaskConfig":
        """Return the task, set up so that its `render` gives pictures."""
        return self

    def evaluation_envs(self, episodes: int) -> int:
        return min(episodes, self.num_envs)

    def restore_spec(self, stored: TaskSpec) -> TaskSpec:
        """Give a checkpoint's spec whatever code this task's own spec carries."""
        return stored

    def for_selection(self) -> "TaskConfig":
        """Return the task that a run evaluates on, to choose its best checkpoint."""
        return self

    def for_scoring(self) -> "TaskConfig":
        """Return the task that a run scores its best checkpoint on."""
        return self.for_selection()


@dataclass
class NativeTaskConfig(TaskConfig):
    """A task whose envs are so cheap that evaluation plays all its episodes at once."""

    vectorize: str = setting(
        "native",
        "All the envs step as one batch, in the training process.",
        choices=("native",),
        incidental=True,
    )

    def evaluation_envs(self, episodes: int) -> int:
        return min(episodes, 1024)
