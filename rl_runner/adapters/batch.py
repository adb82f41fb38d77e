"""The one bridge from other people's simulators to a batched task.

A simulator has the interface of Gymnasium's `VectorEnv`, in NumPy or in PyTorch: `num_envs`, the
two `single_` spaces, `reset` and `step`. Anything else needs only a shim that gives it those.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from torch import Tensor

from rl_runner import spaces
from rl_runner.adapters import forms, saving, wrappers
from rl_runner.adapters.action_bounds import bounded
from rl_runner.adapters.checks import check_task
from rl_runner.adapters.config import OutsideTaskConfig
from rl_runner.adapters.groups import GroupsConfig, choose_views
from rl_runner.adapters.history import History
from rl_runner.adapters.jax_arrays import FromJax, holds_jax_arrays, to_torch
from rl_runner.adapters.metrics import InfoMetrics
from rl_runner.adapters.reader import INFO_PARTS, Info, Reader, choose
from rl_runner.adapters.robots.counters import CurriculumClock, EpisodeAges
from rl_runner.adapters.seeding import env_seeds, forked_generators
from rl_runner.adapters.task_log import TaskLog
from rl_runner.adapters.watch import FEWEST_SAMPLES, PrecisionWatch, check_bounds
from rl_runner.errors import RunError, UserError
from rl_runner.interfaces import (
    BatchedEnv,
    Episodes,
    Metrics,
    Observation,
    State,
    Stateful,
    Step,
    TaskSpec,
)
from rl_runner.interfaces.actions import typed_parts
from rl_runner.user_code import blaming

log = logging.getLogger(__name__)

WATCH_EVERY = 101  # Values are watched once in this many steps. A prime shares no task's period.


class SimulatorBatch(BatchedEnv):
    """Once the simulator has passed its checks, this takes over whatever `cleanup` would close.

    On a GPU, a step reads no tensor's values, unless the simulator waits for `reset` calls.
    """

    may_stagger = True

    def __init__(
        self,
        simulator: Any,
        mode: AutoresetMode,
        config: Any,
        training: bool,
        cleanup: ExitStack | None = None,
    ) -> None:
        """`config` is the task's. It may have any of the keys of `SingleAgentConfig`."""
        self.simulator, self.num_envs, self.training = simulator, simulator.num_envs, training
        self.inner = getattr(simulator, "unwrapped", simulator)
        self.name = getattr(simulator, "task_name", type(self.inner).__name__)
        self.mode = mode = _best_mode(simulator, mode)
        self.has_idle_steps, self.steps = mode is AutoresetMode.NEXT_STEP, 0
        self.warned: set[str] = set()
        self.frames_per_second = getattr(simulator, "metadata", {}).get("render_fps") or 10
        layers = list(wrappers.layers(simulator))
        # Gymnasium's vector recorder miscounts unless the simulator resets on the next step.
        miscounts = not self.has_idle_steps and any(map(wrappers.is_vector_recorder, layers))
        keys = getattr(simulator, "metric_keys", None) or getattr(config, "metric_keys", {})
        self.metrics, self.log = InfoMetrics(keys, not miscounts, training), TaskLog()
        self.ages = EpisodeAges(simulator, config.stagger if config.is_lockstep else False)
        self.clock = CurriculumClock(simulator)
        self.history = History(getattr(config, "history", 1))
        self.may_stagger &= self.ages.holder is None
        notes, objections = wrappers.check_wrappers(simulator)
        self.notes, self.objections = [*self.notes, *notes], [*self.objections, *objections]
        with forked_generators(0), blaming(f"Cannot play {self.name}"):
            self._probe(config)
        if training and isinstance(config, OutsideTaskConfig):
            check_task(self, self.name)
        self.cleanup = (cleanup or ExitStack()).pop_all()

    def _probe(self, config: Any) -> None:
        """Find the task's spec from a reset, which shows the optional parts that it gives."""
        simulator = self.simulator
        forms.check_reset_arguments(simulator, seed=0)
        obs, info = forms.check_reset_result(simulator, simulator.reset())
        if holds_jax_arrays(obs):
            self.simulator, (obs, info) = FromJax(simulator), to_torch((obs, info))
        space, agents = simulator.single_observation_space, getattr(simulator, "agents", ())
        actor, privileged, notes = choose_views(
            space, getattr(config, "groups", GroupsConfig()), getattr(config, "for_teacher", False)
        )
        self.read, self.actor_view = Reader(simulator, obs, info, (actor, privileged)), actor
        self.device, self.notes = self.read.device, [*self.notes, *notes]
        if getattr(config, "action_mask", True):
            found = self.read.find_mask(simulator, obs, info, self._mask_method())
            self.objections = [*self.objections, *found]
        first = self._begin(obs, info)
        spec = TaskSpec(
            simulator.team_space if agents else actor.space,
            bounded(simulator.single_action_space, getattr(config, "action_bounds", None)),
            privileged_size=0 if first.privileged is None else first.privileged.shape[1],
            masked=first.mask is not None,
            agents=agents,
            # Some such simulators take one step more than they declare.
            time_limit=_time_limit(simulator) or (self.ages.holder and self.ages.longest + 1),
            score=getattr(simulator, "score", "return_mean"),
            groups=actor.groups,
            privileged_groups=privileged.groups if privileged else {},
        )
        self.spec = self.history.extend(spec)
        unused = {"privileged": first.privileged, "elapsed": first.elapsed}
        unused |= {"mask": first.mask} if getattr(config, "action_mask", True) else {}
        self.late_keys = {k for k, part in INFO_PARTS.items() if unused.get(part, 0) is None}
        self.reward_shape = (len(agents),) if agents else ()
        dtype = spaces.Flattener(actor.space).dtype
        self.watches = [
            PrecisionWatch(name, kind, self.warn_once)
            for name, kind in (("observation", dtype), ("reward", np.float32))
        ]

    def reset(self, seed: int) -> Observation:
        # A reset may seed PyTorch's global generator, which belongs to the agent.
        with torch.random.fork_rng(devices=[]):
            self.clock.begin(self.training)
            first = self._begin(*self.simulator.reset(seed=self._own_seed(seed)))
            torch.default_generator.manual_seed(seed)
            self.ages.begin(self.training)
        return self.history.begin(first)

    def _own_seed(self, seed: int) -> int:
        """Many simulators add each env's number to the seed, and need the sum to fit a C int."""
        return env_seeds(seed, 1)[0] % 2**30

    def step(self, action: Tensor) -> Step:
        result = self.simulator.step(self._to_actions(action))
        if not isinstance(result, tuple) or len(result) != 5:
            forms.check_step_result(self.simulator, result)
        obs, given_reward, terminated, truncated, info = result
        reward = self.read.column("The reward", given_reward, torch.float32, *self.reward_shape)
        terminated = self.read.column("terminated", terminated, torch.bool)
        truncated = self.read.column("truncated", truncated, torch.bool) > terminated
        ended, self.has_final = terminated | truncated, True
        if self.training:
            self.log.add(info)
        if self.device.type != "cpu" or ended.any():
            following, final, metrics, partial = self._endings(obs, info, ended, truncated)
        else:
            following = final = self.read.observation(obs, info)
            # An evaluation may cut an episode anywhere.
            metrics, partial = {} if self.training else self.metrics.read(self.read, info), None
        if self.ages.is_finite:
            terminated, truncated = ended, torch.zeros_like(ended)
        step = Step(following, reward, terminated, truncated, final, metrics, partial)
        if self.has_idle_steps:
            step = self._mark_idle(step, ended)
        self._watch(obs, given_reward, info)
        self._check_mask(step.observation)
        self.observation = step.observation
        return self.history.follow(step, self.has_final)

    def before_iteration(self, steps: int) -> None:
        self.log.means.clear()  # Only the first of several ranks is asked for its log.
        self._check_resets()

    def take_log(self) -> dict[str, float]:
        return self.log.take()

    def users_simulator(self) -> Any:
        return getattr(self.simulator, "users_env", self.simulator)

    def lasting_parts(self) -> Mapping[str, Stateful]:
        return {} if self.clock.holder is None else {"curriculum_clock": self.clock}

    def _check_resets(self) -> None:
        if self.is_stuck.any():
            raise UserError(
                "An env was still at its episode's end after the step that should have reset it. "
                "If the simulator does not reset on the next step, set env.autoreset to disabled "
                "or same_step."
            )

    def summarize(self, values: Episodes) -> Metrics:
        return super().summarize(self.metrics.known(values, self.warn_once))

    def tabulate(self, episodes: Episodes) -> dict[str, list[Any]]:
        """A task that never tells of success keeps an empty column, since it has not failed."""
        episodes = self.metrics.with_blanks(episodes)
        unseen = {name: episodes[name].tolist() for name in self.metrics.unseen}
        return super().tabulate(episodes) | unseen

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each env, or the simulator's own method if it has no separate envs."""
        if self._each_env_has(name):
            return list(self.inner.call(name, *args, **kwargs))
        found = getattr(wrappers.holder(self.simulator, name), name)
        return [found(*args, **kwargs) if callable(found) else found]

    def set(self, name: str, value: Any) -> None:
        """Change an attribute of each env, or the simulator's own if it has no separate envs."""
        if self._each_env_has(name):
            self.inner.set_attr(name, [value] * self.num_envs)
        else:
            setattr(wrappers.holder(self.simulator, name), name, value)

    def render(self) -> np.ndarray | None:
        if getattr(self.simulator, "render_mode", None) != "rgb_array":
            return None
        pictures = self.simulator.render()
        picture = pictures if getattr(pictures, "ndim", 0) == 3 else pictures[0]
        return np.array(picture.cpu() if isinstance(picture, Tensor) else picture)

    def state_dict(self) -> State:
        if (own := saving.state_of(self.simulator)) is None:
            return {}
        envs = saving.to_tensor([own, self.resetting, list(self.observation)])
        return {"envs": envs, "began_late": self.ages.began_late} | self.history.state_dict()

    def load_state_dict(self, state: State) -> None:
        own, self.resetting, observation = saving.from_tensor(state["envs"], self.device)
        saving.restore(self.simulator, own)
        self.observation, self.ages.began_late = Observation(*observation), state.get("began_late")
        self.history.load_state_dict(state)

    def close(self) -> None:
        self.cleanup.close()

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self.warned:
            self.warned.add(topic)
            log.warning("%s", message)

    def _begin(self, obs: Any, info: Info) -> Observation:
        self.observation = self.read.observation(obs, info)
        self.resetting = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self.is_stuck = self.resetting
        return self.observation

    def _endings(
        self, obs: Any, info: Info, ended: Tensor, truncated: Tensor
    ) -> tuple[Observation, Observation, dict[str, Tensor], Tensor | None]:
        """Return a step's next and final observations, its metrics, and its `partial`."""
        last_info, given = info, info.get("final_obs", info.get("final_observation"))
        if self.mode is AutoresetMode.SAME_STEP:
            last_info, following = info.get("final_info", info), self.read.observation(obs, info)
            final, self.has_final = self.observation, given is not None
            if given is not None:
                final = self.read.final(given, last_info, ended, previous=final)
            elif self.training and self.ages.holder is None and ended.is_cpu and truncated.any():
                self.warn_once(
                    "final",
                    "The simulator gives no final observation at a time limit, so the one before "
                    "the last action stands in for it.",
                )
            final = choose(ended, final, following)
        elif given is not None:
            raise UserError(
                "The simulator gives a final observation in its info, so it resets on the same "
                f"step, and not as {self.mode.name.lower()}. Set env.autoreset=same_step."
            )
        else:  # Nothing follows a termination, so a task need not give more than the features.
            following = final = self.read.observation(obs, info, otherwise=self.observation)
        metrics = self.metrics.read(self.read, last_info)
        partial = self.ages.cut_short(ended, truncated)
        if "partial_episode" in last_info:
            partial = self.read.column("partial_episode", last_info["partial_episode"], torch.bool)
        if self.mode is AutoresetMode.DISABLED and ended.any():
            mask = ended.clone() if self.read.in_torch else ended.numpy().copy()
            restarted = self.read.observation(*self.simulator.reset(options={"reset_mask": mask}))
            following = choose(ended, restarted, final)
        return following, final, metrics, partial

    def _mark_idle(self, step: Step, ended: Tensor) -> Step:
        """Make each step that only reset its env into an episode of its own, which nobody logs."""
        following, idle, self.resetting = step.observation, self.resetting, ended
        self.is_stuck = self.is_stuck | (ended & idle)
        if ended.is_cpu:
            self._check_resets()
        if following.mask is not None:  # The action after an ending is ignored, so any is legal.
            following = following._replace(mask=following.mask | ended[:, None])
        return step._replace(
            observation=following,
            terminated=step.terminated | idle,
            partial=idle if step.partial is None else step.partial | idle,
            idle=idle,
        )

    def _watch(self, obs: Any, reward: Any, info: Info) -> None:
        for key in self.late_keys.intersection(info):
            late = f"info[{key!r}] came with a step but not with reset(), so it cannot be used."
            if INFO_PARTS[key] == "mask":
                raise UserError(
                    f"{late} Give it in both, with all ones where every action is legal."
                )
            self.warn_once(key, f"{late} Give it in both.")
        # It is watched closely at first, so that a warning comes early.
        is_due = self.steps % WATCH_EVERY == 0 or self.steps * self.num_envs < 2 * FEWEST_SAMPLES
        if not self.steps:  # A mistake in a metric's name then shows before training.
            self.metrics.read(self.read, info)
        self.steps += 1
        if is_due and self.training and not self.read.in_torch:
            view, batch = self.actor_view, (self.num_envs,)
            exact = spaces.Flattener(view.space, np.float64)(view.pick(obs), batch)
            check_bounds(view.space, exact.astype(np.float32), self.warn_once)
            self.watches[0].look(exact)
            self.watches[1].look(np.reshape(np.asarray(reward, np.float64), (*batch, -1)))

    def _check_mask(self, observation: Observation) -> None:
        """The task would meet an illegal action before the collector looked."""
        mask, space = observation.mask, self.spec.action_space
        if mask is not None and mask.is_cpu and spaces.lacks_legal_action(space, mask.numpy()):
            raise RunError("The action mask leaves no legal action, but the episode goes on.")

    def _to_actions(self, action: Tensor) -> Any:
        space = self.spec.action_space
        if self.read.in_torch:
            is_joined = isinstance(space, spaces.COMPOSITE_SPACES)
            return spaces.nest(space, iter(typed_parts(space, action))) if is_joined else action
        return spaces.to_actions(space, action.numpy(force=True))

    def _mask_method(self) -> Callable[[], Any] | None:
        """Find sb3-contrib's `action_masks`, on each env or on the simulator as a whole."""
        if self._each_env_has("action_masks"):
            return lambda: self.inner.call("action_masks")
        methods = (getattr(each, "action_masks", None) for each in wrappers.layers(self.simulator))
        return next(filter(None, methods), None)

    def _each_env_has(self, name: str) -> bool:
        return hasattr(self.inner, "call") and all(self.inner.call("has_wrapper_attr", name))


def _best_mode(simulator: Any, declared: AutoresetMode) -> AutoresetMode:
    """Gymnasium's own two can reset some envs alone, so they need never spend a step on a reset."""
    # Without shared memory, a worker that was reset still spends its next step on another reset.
    if type(simulator) in (SyncVectorEnv, AsyncVectorEnv):
        declared = simulator.autoreset_mode
        if declared is AutoresetMode.NEXT_STEP and getattr(simulator, "shared_memory", True):
            return AutoresetMode.DISABLED
    return declared


def _time_limit(simulator: Any) -> int | None:
    """Return a shim's `known_time_limit`, or that of a simulator that `gymnasium.make_vec` made."""
    spec = getattr(simulator, "spec", None)
    if not isinstance(spec, EnvSpec) or "wrappers" in spec.kwargs:  # One may add its own limit.
        return vars(getattr(simulator, "unwrapped", simulator)).get("known_time_limit")
    limit = spec.kwargs.get("max_episode_steps", spec.max_episode_steps)
    return limit if limit and limit > 0 else None
