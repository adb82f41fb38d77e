"""The bridge from a vector simulator to a batched task, whichever way the simulator resets."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from torch import Tensor

from rl_runner import spaces
from rl_runner.envs.adapters import checks
from rl_runner.envs.adapters.vector_reader import Info, VectorReader, choose
from rl_runner.envs.seeding import env_seeds
from rl_runner.errors import UserError
from rl_runner.interfaces import BatchedEnv, Observation, Step, TaskSpec
from rl_runner.interfaces.actions import typed_parts

log = logging.getLogger(__name__)


class VectorBatch(BatchedEnv):
    """Plays a simulator that has the interface of Gymnasium's `VectorEnv`."""

    def __init__(
        self,
        simulator: Any,
        mode: AutoresetMode,
        info_metrics: Sequence[str] = (),
        time_limit: int | None = None,
    ) -> None:
        self.simulator, self.num_envs = simulator, simulator.num_envs
        # These two can reset some envs alone, so they need never spend a step on a reset.
        if mode is AutoresetMode.NEXT_STEP and type(simulator) in (SyncVectorEnv, AsyncVectorEnv):
            mode = AutoresetMode.DISABLED
        self.mode, self.has_idle_steps = mode, mode is AutoresetMode.NEXT_STEP
        self.metric_keys = {"success_rate" if k == "is_success" else k: k for k in info_metrics}
        self.frames_per_second = simulator.metadata.get("render_fps") or 10
        self.findings = checks.Findings(legacy=False)

        obs, info = self._reset_simulator(seed=0)
        self.read = VectorReader(simulator, obs, info, self._mask_method())
        self.device, action_space = self.read.device, simulator.single_action_space
        first = self.read.observation(obs, info)
        checks.check_action_bounds(action_space, self.findings)
        checks.check_pictures(self.read.space, self.findings)
        if first.mask is not None:
            checks.check_mask(action_space, np.ones(first.mask.shape[1]), self.findings)
        self.spec = TaskSpec(
            self.read.space,
            action_space,
            privileged_size=0 if first.privileged is None else first.privileged.shape[1],
            masked=first.mask is not None,
            time_limit=time_limit,
        )
        self.notes = list(self.findings.take().values())
        self.unwarned_of_stand_in = True

    def reset(self, seed: int) -> Observation:
        self.observation = self.read.observation(*self._reset_simulator(seed))
        self.ended = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        return self.observation

    def step(self, action: Tensor) -> Step:
        result = self.simulator.step(self._to_actions(action))
        if not isinstance(result, tuple) or len(result) != 5:
            checks.check_step_result(self.simulator, result)
        obs, reward, terminated, truncated, info = result
        reward = self.read.column("The reward", reward)
        terminated = self.read.column("terminated", terminated, torch.bool)
        truncated = self.read.column("truncated", truncated, torch.bool) & ~terminated
        ended, last_info = terminated | truncated, info
        if self.mode is AutoresetMode.SAME_STEP:
            last_info = info.get("final_info", info)
            following = self.read.observation(obs, info)
            final = self._final(info, last_info, ended, truncated, following)
        else:  # Nothing follows a termination, so a task need not give more than the features.
            needless = self.read.info_keys and terminated.all()
            following = final = self.read.observation(
                obs, info, self.observation if needless else None
            )
        metrics, partial = self._metrics(last_info), None
        if "partial_episode" in last_info:
            partial = self.read.column("partial_episode", last_info["partial_episode"], torch.bool)
        if self.mode is AutoresetMode.DISABLED and ended.any():
            following = self._reset_some(ended, final)
        step = Step(following, reward, terminated, truncated, final, metrics, partial)
        if self.mode is AutoresetMode.NEXT_STEP:
            step = self._mark_idle(step, idle=self.ended)
            self.ended = ended & ~self.ended
        self.observation = step.observation
        return step

    def call(self, name: str, *args: Any) -> list[Any]:
        """Call a method of each env, or the simulator's own method if it has no separate envs."""
        if hasattr(self.simulator.unwrapped, "call"):
            return list(self.simulator.unwrapped.call(name, *args))
        found = getattr(self._owner(name), name)
        return [found(*args) if callable(found) else found]

    def set(self, name: str, value: Any) -> None:
        """Change an attribute of each env, or the simulator's own if it has no separate envs."""
        if not hasattr(self.simulator.unwrapped, "set_attr"):
            setattr(self._owner(name), name, value)
        elif all(self.call("has_wrapper_attr", name)):
            self.simulator.unwrapped.set_attr(name, [value] * self.num_envs)
        else:
            raise UserError(f"The simulator's envs have no attribute {name}.")

    def render(self) -> np.ndarray | None:
        if getattr(self.simulator, "render_mode", None) != "rgb_array":
            return None
        pictures = self.simulator.render()
        picture = pictures if getattr(pictures, "ndim", 0) == 3 else pictures[0]
        return np.array(picture.cpu() if isinstance(picture, Tensor) else picture)

    def close(self) -> None:
        self.simulator.close()

    def _reset_simulator(self, seed: int) -> tuple[Any, Info]:
        checks.check_reset_arguments(self.simulator, seed=0)
        # Many simulators add each env's number to the seed, and need the sum to fit a C int.
        seed = env_seeds(seed, 1)[0] % 2**30
        # A reset may seed PyTorch's global generator, which belongs to the agent.
        with torch.random.fork_rng(devices=[]):
            return checks.check_reset_result(self.simulator, self.simulator.reset(seed=seed))

    def _reset_some(self, ended: Tensor, final: Observation) -> Observation:
        mask = ended.clone() if self.read.in_torch else ended.numpy().copy()
        obs, info = self.simulator.reset(options={"reset_mask": mask})
        return choose(ended, self.read.observation(obs, info), final)

    def _final(
        self, info: Info, last_info: Info, ended: Tensor, truncated: Tensor, following: Observation
    ) -> Observation:
        """Return what the actions led to, given that the envs that ended have been reset."""
        if not ended.any():
            return following
        if (obs := info.get("final_obs", info.get("final_observation"))) is not None:
            return self.read.final(obs, last_info, ended, following)
        if self.unwarned_of_stand_in and truncated.any():
            self.unwarned_of_stand_in = False
            log.warning(
                "The simulator gives no info['final_obs'] at a time limit, so the observation "
                "before the last action stands in for it."
            )
        return choose(ended, self.observation, following)

    def _mark_idle(self, step: Step, idle: Tensor) -> Step:
        """Make each step that only reset its env into an episode of its own, which nobody logs."""
        following, terminated = step.observation, step.terminated | idle
        if following.mask is not None:  # The action after an ending is ignored, so any is legal.
            ended = (step.terminated | step.truncated) & ~idle
            following = following._replace(mask=following.mask | ended[:, None])
        return step._replace(
            observation=following,
            terminated=terminated,
            truncated=step.truncated & ~idle,
            partial=idle if step.partial is None else step.partial | idle,
            idle=idle,
        )

    def _metrics(self, info: Info) -> dict[str, Tensor]:
        keys = self.metric_keys.items()
        metrics = {name: self.read.metric(info, key) for name, key in keys if key in info}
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
        if hasattr(self.simulator.unwrapped, "action_masks"):
            return self.simulator.unwrapped.action_masks
        has_envs = hasattr(self.simulator.unwrapped, "call")
        if has_envs and all(self.call("has_wrapper_attr", "action_masks")):
            return lambda: self.call("action_masks")
        return None

    def _owner(self, name: str) -> Any:
        layer = self.simulator
        while not hasattr(layer, name):
            if layer is self.simulator.unwrapped:
                raise UserError(f"The simulator {type(layer).__name__} has no attribute {name}.")
            layer = layer.env
        return layer
