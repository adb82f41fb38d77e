"""The bridge from a vector simulator to a batched task, whichever way the simulator resets."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from torch import Tensor

from rl_runner import spaces
from rl_runner.adapters import checks
from rl_runner.adapters.scorekeeper import is_one_of
from rl_runner.adapters.seeding import env_seeds, forked_generators
from rl_runner.adapters.vector_reader import Info, VectorReader, choose
from rl_runner.errors import UserError
from rl_runner.interfaces import BatchedEnv, Observation, Step, TaskSpec
from rl_runner.interfaces.actions import typed_parts
from rl_runner.user_code import blaming

log = logging.getLogger(__name__)

PATIENT_EPISODES = 20  # This many episodes are played before a key of `info` is said never to come.


class VectorBatch(BatchedEnv):
    """Plays a simulator that has the interface of Gymnasium's `VectorEnv`.

    Once the simulator has passed its checks, the batch takes over whatever `cleanup` would close.
    """

    def __init__(
        self,
        simulator: Any,
        mode: AutoresetMode,
        info_metrics: Sequence[str] = (),
        time_limit: int | None = None,
        cleanup: ExitStack | None = None,
    ) -> None:
        self.simulator, self.num_envs = simulator, simulator.num_envs
        self.inner = getattr(simulator, "unwrapped", simulator)
        # These two can reset some envs alone, so they need never spend a step on a reset.
        if type(simulator) in (SyncVectorEnv, AsyncVectorEnv):
            resets_at_once = simulator.autoreset_mode is AutoresetMode.SAME_STEP
            mode = AutoresetMode.SAME_STEP if resets_at_once else AutoresetMode.DISABLED
        self.mode, self.has_idle_steps = mode, mode is AutoresetMode.NEXT_STEP
        self.metric_keys = {"success_rate" if k == "is_success" else k: k for k in info_metrics}
        self.seen_metrics: set[str] = set()
        self.episodes, self.warn_once = 0, cache(log.warning)
        self.frames_per_second = getattr(simulator, "metadata", {}).get("render_fps") or 10
        _check_wrappers(simulator)
        with forked_generators(0), blaming(f"Cannot play {type(self.inner).__name__}"):
            self._try_out(time_limit or _time_limit(simulator))
        self.cleanup = (cleanup or ExitStack()).pop_all()

    def _try_out(self, time_limit: int | None) -> None:
        """Find the task's spec from a reset, and take one step, so that mistakes show early."""
        simulator, findings = self.simulator, checks.Findings(legacy=False)
        checks.check_reset_arguments(simulator, seed=0)
        obs, info = checks.check_reset_result(simulator, simulator.reset())
        self.read = VectorReader(simulator, obs, info, self._mask_method())
        self.device, action_space = self.read.device, simulator.single_action_space
        first = self._begin(obs, info)
        masks = [None] * self.num_envs if first.mask is None else first.mask.numpy(force=True)
        checks.check_action_bounds(action_space, findings)
        checks.check_pictures(self.read.space, findings)
        if masks[0] is not None:
            checks.check_mask(action_space, masks[0], findings)
        self.spec = TaskSpec(
            self.read.space,
            action_space,
            privileged_size=0 if first.privileged is None else first.privileged.shape[1],
            masked=first.mask is not None,
            time_limit=time_limit,
        )
        self.notes = list(findings.take().values())
        if isinstance(action_space, spaces.SIMPLE_SPACES + spaces.COMPOSITE_SPACES):
            plain = torch.as_tensor(np.array([checks.plain_action(action_space, m) for m in masks]))
            self.step(
                (plain.float() if plain.is_floating_point() else plain.long()).to(self.device)
            )

    def reset(self, seed: int) -> Observation:
        # Many simulators add each env's number to the seed, and need the sum to fit a C int.
        seed = env_seeds(seed, 1)[0] % 2**30
        # A reset may seed PyTorch's global generator, which belongs to the agent.
        with torch.random.fork_rng(devices=[]):
            return self._begin(*self.simulator.reset(seed=seed))

    def step(self, action: Tensor) -> Step:
        result = self.simulator.step(self._to_actions(action))
        if not isinstance(result, tuple) or len(result) != 5:
            checks.check_step_result(self.simulator, result)
        obs, reward, terminated, truncated, info = result
        reward = self.read.column("The reward", reward)
        terminated = self.read.column("terminated", terminated, torch.bool)
        truncated = self.read.column("truncated", truncated, torch.bool) & ~terminated
        ended = terminated | truncated
        if not ended.any():
            following = self.read.observation(obs, info)
            step = Step(following, reward, terminated, truncated, following)
        else:
            following, final, metrics, partial = self._endings(obs, info, ended, truncated)
            step = Step(following, reward, terminated, truncated, final, metrics, partial)
        if self.has_idle_steps:
            step = self._mark_idle(step, ended)
        self.observation = step.observation
        return step

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each env, or the simulator's own method if it has no separate envs."""
        if self._each_env_has(name):
            return list(self.inner.call(name, *args, **kwargs))
        found = getattr(self._owner(name), name)
        return [found(*args, **kwargs) if callable(found) else found]

    def set(self, name: str, value: Any) -> None:
        """Change an attribute of each env, or the simulator's own if it has no separate envs."""
        if self._each_env_has(name):
            self.inner.set_attr(name, [value] * self.num_envs)
        else:
            setattr(self._owner(name), name, value)

    def render(self) -> np.ndarray | None:
        if getattr(self.simulator, "render_mode", None) != "rgb_array":
            return None
        pictures = self.simulator.render()
        picture = pictures if getattr(pictures, "ndim", 0) == 3 else pictures[0]
        return np.array(picture.cpu() if isinstance(picture, Tensor) else picture)

    def close(self) -> None:
        self.cleanup.close()

    def _begin(self, obs: Any, info: Info) -> Observation:
        self.observation = self.read.observation(obs, info)
        self.resetting = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        return self.observation

    def _endings(
        self, obs: Any, info: Info, ended: Tensor, truncated: Tensor
    ) -> tuple[Observation, Observation, dict[str, Tensor], Tensor | None]:
        """Return a step's next and final observations, its metrics, and its `partial`."""
        last_info, given = info, info.get("final_obs", info.get("final_observation"))
        if self.mode is AutoresetMode.SAME_STEP:
            last_info, following = info.get("final_info", info), self.read.observation(obs, info)
            final = self.observation
            if given is not None:
                final = self.read.final(given, last_info, ended, previous=final)
            elif truncated.any():
                self.warn_once(
                    "The simulator gives no final observation at a time limit, so the one before "
                    "the last action stands in for it."
                )
            final = choose(ended, final, following)
        elif given is not None:
            raise UserError(
                "The simulator gives a final observation in its info, so it resets on the same "
                f"step, and not as {self.mode.name.lower()}. Set env.autoreset=same_step."
            )
        else:  # Nothing follows a termination, so a task need not give more than the features.
            following = final = self.read.observation(obs, info, otherwise=self.observation)
        metrics, partial = self._metrics(last_info, ended), None
        if "partial_episode" in last_info:
            partial = self.read.column("partial_episode", last_info["partial_episode"], torch.bool)
        if self.mode is AutoresetMode.DISABLED:
            following = self._reset_some(ended, final)
        return following, final, metrics, partial

    def _reset_some(self, ended: Tensor, final: Observation) -> Observation:
        mask = ended.clone() if self.read.in_torch else ended.numpy().copy()
        obs, info = self.simulator.reset(options={"reset_mask": mask})
        return choose(ended, self.read.observation(obs, info), final)

    def _mark_idle(self, step: Step, ended: Tensor) -> Step:
        """Make each step that only reset its env into an episode of its own, which nobody logs."""
        following, idle, self.resetting = step.observation, self.resetting, ended
        if (ended & idle).any():
            raise UserError(
                "An env was still at its episode's end after the step that should have reset it. "
                "If the simulator does not reset on the next step, set env.autoreset to disabled "
                "or same_step."
            )
        if following.mask is not None:  # The action after an ending is ignored, so any is legal.
            following = following._replace(mask=following.mask | ended[:, None])
        return step._replace(
            observation=following,
            terminated=step.terminated | idle,
            partial=idle if step.partial is None else step.partial | idle,
            idle=idle,
        )

    def _metrics(self, info: Info, ended: Tensor) -> dict[str, Tensor]:
        given = {name: key for name, key in self.metric_keys.items() if key in info}
        self.seen_metrics |= given.keys()
        # Every task is asked for is_success by default, so its absence is no mistake.
        if unseen := self.metric_keys.keys() - self.seen_metrics - {"success_rate"}:
            self.episodes += int(ended.sum())
            for name in sorted(unseen) if self.episodes >= PATIENT_EPISODES else ():
                self.warn_once(f"env.info_metrics holds {name}, but no episode's last info has it.")
        unknown = torch.full((self.num_envs,), torch.nan)
        metrics = dict.fromkeys(sorted(self.seen_metrics), unknown)
        metrics |= {name: self.read.metric(info, key) for name, key in given.items()}
        # A recorder's totals are the task's own, even beneath wrappers that change the rewards.
        if isinstance(totals := info.get("episode"), Mapping) and {"r", "l"} <= totals.keys():
            totals = dict(totals, _r=info.get("_episode"), _l=info.get("_episode"))
            metrics["return"], metrics["length"] = (self.read.metric(totals, key) for key in "rl")
        return metrics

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
        methods = (getattr(layer, "action_masks", None) for layer in _layers(self.simulator))
        return next(filter(None, methods), None)

    def _each_env_has(self, name: str) -> bool:
        return hasattr(self.inner, "call") and all(self.inner.call("has_wrapper_attr", name))

    def _owner(self, name: str) -> Any:
        for layer in _layers(self.simulator):
            if name in dir(layer):  # SB3's wrappers answer `hasattr` for the layers within them.
                return layer
        raise UserError(f"Neither the simulator nor its envs have an attribute {name}.")


def _layers(simulator: Any) -> Iterator[Any]:
    """Yield a simulator and each one that it wraps, outermost first."""
    yield simulator
    for name in ("env", "venv"):
        if hasattr(inner := vars(simulator).get(name), "step"):
            yield from _layers(inner)


def _check_wrappers(simulator: Any) -> None:
    for layer in _layers(simulator):
        is_frozen = not getattr(layer, "update_running_mean", getattr(layer, "training", True))
        if not is_frozen and any(is_one_of(v, {"RunningMeanStd"}) for v in vars(layer).values()):
            raise UserError(
                f"The wrapper {type(layer).__name__} learns statistics that no checkpoint holds, "
                "so training, evaluation and a loaded policy each see other numbers. Remove it, "
                "and use algo.normalize_observation=true or algo.normalize_reward=true."
            )


def _time_limit(simulator: Any) -> int | None:
    """Return the limit of a simulator that `gymnasium.make_vec` made."""
    spec = getattr(simulator, "spec", None)
    if not isinstance(spec, EnvSpec) or "wrappers" in spec.kwargs:  # One may add its own limit.
        return None
    limit = spec.kwargs.get("max_episode_steps", spec.max_episode_steps)
    return limit if limit and limit > 0 else None
