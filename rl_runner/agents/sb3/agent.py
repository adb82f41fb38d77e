"""Runs a stock Stable-Baselines3 algorithm as an agent, with no pickle.

SB3 sees flat observations, Box actions from -1 to 1, and discrete ones that count from 0.
"""

import math
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space, flatdim
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from rl_runner import spaces
from rl_runner.agents.sb3.buffers import buffer_arguments
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.batch import Columns, joined
from rl_runner.experience.blocks import fill_from, in_blocks
from rl_runner.experience.checks import without_invalid
from rl_runner.experience.collector import Collector, Decision
from rl_runner.interfaces import (
    Agent,
    BatchedEnv,
    CoreConfig,
    Iteration,
    Observation,
    Policy,
    State,
    TaskSpec,
)
from rl_runner.networks.heads import Bounds
from rl_runner.networks.mlp import ACTIVATIONS, MlpConfig
from rl_runner.networks.tower import Tower, update_statistics

LEAST_ITERATION_STEPS = 200  # SB3 may update at every step, which is too often to log
COUNTERS = ("num_timesteps", "_n_updates", "_episode_num", "_n_calls")
REPLAY_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


class Features(BaseFeaturesExtractor):
    """Our encoder and a feed-forward core, as SB3's feature extractor."""

    def __init__(self, flat_space: Box, spec: TaskSpec, core: CoreConfig) -> None:
        tower = Tower(spec, core)
        super().__init__(flat_space, tower.core.output_size)
        self.tower = tower

    def forward(self, features: Tensor) -> Tensor:
        return self.tower.feed_forward(features)


class Sb3Policy(Policy):
    starts: Tensor

    def __init__(self, algorithm: str, spec: TaskSpec, network: CoreConfig, **options: Any) -> None:
        super().__init__()
        self.state_size = 0
        self.action_shape = spec.action_space.shape or ()
        self.bounds = None
        if isinstance(spec.action_space, Box):
            self.bounds = Bounds(spec.action_space)
            actions: Space[Any] = Box(-1.0, 1.0, (flatdim(spec.action_space),))
        else:
            counts, starts = spaces.choices(spec.action_space)
            self.register_buffer("starts", torch.from_numpy(starts), persistent=False)
            actions = MultiDiscrete(counts) if self.action_shape else Discrete(counts[0])

        options["net_arch"] = []
        # A bare MLP is made of SB3's own layers, so that its critics stay stock.
        if isinstance(network, MlpConfig) and not (network.before or network.after):
            options["net_arch"] = network.hidden_sizes
            options["activation_fn"] = ACTIVATIONS[network.activation]
            network = MlpConfig(hidden_sizes=[])
        dtype: Any = spaces.Flattener(spec.observation_space).dtype
        low, high = (0, 255) if dtype == np.uint8 else (-np.inf, np.inf)
        self.stock = getattr(sb3, algorithm).policy_aliases["MlpPolicy"](
            Box(low, high, (flatdim(spec.observation_space),), dtype),
            actions,
            lambda _: 1.0,  # the algorithm sets the learning rate before each update
            features_extractor_class=Features,
            features_extractor_kwargs={"spec": spec, "core": network},
            **options,
        )

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        return self.to_action(self.stock._predict(observation.features, deterministic)), state

    def to_action(self, chosen: Tensor) -> Tensor:
        if self.bounds is not None:
            return self.bounds(chosen)
        return (chosen.view(-1, len(self.starts)) + self.starts).view(-1, *self.action_shape)


class CollectorVecEnv(VecEnv):
    """A batched task in the shape that SB3 expects. `usable`[N] marks the last true steps."""

    def __init__(self, collector: Collector, policy: Sb3Policy) -> None:
        self.collector, self.policy = collector, policy
        self.player = collector.player(lambda _, state, __: Decision(self.action, state, {}))
        self.unreviewed: list[Columns] = []
        self.seen: list[Tensor] = []  # These are the features of the true steps that are reviewed.
        self.usable = np.ones(collector.env.num_envs, bool)
        stock = policy.stock
        super().__init__(collector.env.num_envs, stock.observation_space, stock.action_space)

    def reset(self) -> np.ndarray:
        features = without_invalid(self.collector.playing.observation)[0].features
        return self.collector.checker.clipped("features", features).numpy(force=True)

    def step_async(self, actions: np.ndarray) -> None:
        self.action = self.policy.to_action(torch.as_tensor(actions, device=self.collector.device))

    def step_wait(self) -> Any:
        self.unreviewed.append(steps := self.collector.play(self.player, 1))
        if not self.collector.checker.is_ordinary(steps):
            steps = self.review()
        reward, terminated, truncated = (
            steps[name][-1].numpy(force=True) for name in ("reward", "terminated", "truncated")
        )
        self.usable[:] = ~steps["idle"][-1].numpy(force=True) if "idle" in steps else True
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for env in np.flatnonzero(terminated | truncated):
            final = self.collector.packer.unpack(steps["next.features"][-1, env])
            infos[env] = {
                "terminal_observation": final.numpy(force=True),
                "TimeLimit.truncated": not terminated[env],
            }
        # SB3 adds the bootstrap to the rewards in place.
        return self.reset(), reward.copy(), terminated | truncated, infos

    def review(self) -> Columns:
        steps, self.unreviewed = self.collector.review(joined(self.unreviewed)), []
        self.seen.append(self.collector.true_parts(steps)[0].features)
        return steps

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs  # SB3 asks only for the render mode

    def close(self) -> None:
        """The run closes the task."""

    def _unsupported(self, *_args: Any, **_kwargs: Any) -> Any:
        raise NotImplementedError("A batched task has no separate envs to reach into.")

    set_attr = env_method = env_is_wrapped = _unsupported


class Sb3Agent(Agent):
    policy: Sb3Policy

    def __init__(
        self,
        algorithm: str,
        policy: Sb3Policy,
        env: BatchedEnv,
        runtime: Runtime,
        normalize_observation: bool,
        **arguments: Any,
    ) -> None:
        device, seed = runtime.device, runtime.seed
        self.policy = policy
        self.collector = Collector(env, runtime, state_size=0)
        self.env = CollectorVecEnv(self.collector, policy)
        self.normalize_observation = normalize_observation
        if normalize_observation:
            update_statistics(policy, self.collector.observation)
        arguments |= buffer_arguments(self.env.usable, env.has_idle_steps, arguments)
        self.model = getattr(sb3, algorithm)(
            lambda *_, **__: policy.stock, self.env, seed=seed, device=device, **arguments
        )
        # Each learn() would take its own stretch for the whole run, and restart the schedules.
        self.model._update_current_progress_remaining = lambda *_: None
        self.replay = getattr(self.model, "replay_buffer", None)
        if self.replay is not None:
            self.model.train = self._train_if_filled

    def iterate(self, progress: float) -> Iteration:
        model = self.model
        model._current_progress_remaining = 1 - progress
        model.set_logger(Logger(None, []))
        model.learn(
            LEAST_ITERATION_STEPS, self._count_step, log_interval=None, reset_num_timesteps=False
        )
        if self.env.unreviewed:
            self.env.review()
        seen, self.env.seen = torch.cat(self.env.seen), []
        if self.normalize_observation and len(seen):
            update_statistics(self.policy, Observation(seen))

        logged = {
            name.rpartition("/")[2]: float(v) for name, v in model.logger.name_to_value.items()
        }
        if math.isnan(logged.get("explained_variance", 0.0)):  # SB3's word for constant returns
            del logged["explained_variance"]
        return self.collector.take_iteration(logged)

    def _count_step(self, *_scopes: Any) -> bool:
        """SB3 has just counted a step for every env, even those that it will not learn from."""
        self.model.num_timesteps -= int((~self.env.usable).sum())
        return True

    def state_dict(self) -> State:
        model = self.model
        state: State = {
            "collector": self.collector.state_dict(),
            "spike_limits": self.collector.checker.state_dict(),
            "optimizers": {name: _moments(o) for name, o in self._optimizers().items()},
            "counters": {name: getattr(model, name) for name in COUNTERS if hasattr(model, name)},
            "log_ent_coef": getattr(model, "log_ent_coef", None),
        }
        if (replay := self.replay) is not None:
            filled = slice(replay.size())
            arrays = {name: in_blocks(rows[filled]) for name, rows in self._replay_arrays().items()}
            state["replay"] = arrays | {"pos": replay.pos, "full": replay.full}
        return state

    def load_state_dict(self, state: State) -> None:
        self.collector.load_state_dict(state["collector"])
        self.collector.checker.load_state_dict(state["spike_limits"])
        for name, optimizer in self._optimizers().items():
            moments = {int(index): own for index, own in state["optimizers"][name].items()}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        for name in COUNTERS:
            if hasattr(self.model, name):
                setattr(self.model, name, state["counters"][name])
        if state["log_ent_coef"] is not None:
            self.model.log_ent_coef.data.copy_(state["log_ent_coef"])
        if self.replay is not None and state["replay"] is not None:
            self.replay.pos, self.replay.full = state["replay"]["pos"], state["replay"]["full"]
            for name, rows in self._replay_arrays().items():
                fill_from(state["replay"][name], rows)

    def _replay_arrays(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(getattr(self.replay, name)) for name in REPLAY_ARRAYS}

    def _train_if_filled(self, **sizes: int) -> None:
        """SB3 goes by its count of steps, which is wrong if the buffer was not saved."""
        model, replay = self.model, self.model.replay_buffer
        if replay.full or replay.pos * replay.n_envs >= model.learning_starts:
            type(model).train(model, **sizes)

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        names, _ = self.model._get_torch_save_params()
        return {name: recursive_getattr(self.model, name) for name in names if name != "policy"}


def _moments(optimizer: torch.optim.Optimizer) -> State:
    """Its state without its settings, which always come from the config."""
    return {str(index): own for index, own in optimizer.state_dict()["state"].items()}
