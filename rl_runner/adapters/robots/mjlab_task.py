"""`env=mjlab`: the tasks of mjlab, which steps them with MuJoCo Warp."""

import random
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from importlib.metadata import version
from importlib.util import find_spec
from io import StringIO
from typing import Any

import torch

from rl_runner.adapters.robots.config import RobotConfig, change_config, registered_name
from rl_runner.adapters.robots.rsl_rl_env import RslRlSimulator
from rl_runner.adapters.robots.rsl_rl_settings import as_preset
from rl_runner.backends.machine import choose_device
from rl_runner.errors import UserError, missing_extra
from rl_runner.interfaces import BatchedEnv


@dataclass
class MjlabConfig(RobotConfig):
    @classmethod
    def own_preset(cls, task_id: str, algo: str) -> dict[str, Any]:
        if algo != "ppo":
            return {}
        registry, name = _find(task_id)
        runner = asdict(registry.load_rl_cfg(name))
        groups = {role: list(runner["obs_groups"][role]) for role in ("actor", "critic")}
        return as_preset(runner, name) | {"env": {"groups": groups}}

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        registry, name = _find(self.id)
        device = choose_device(self.device, "env.device")

        def make(changes: dict[str, Any], render_mode: str | None) -> MjlabSimulator:
            from mjlab.envs import ManagerBasedRlEnv
            from mjlab.rl import RslRlVecEnvWrapper

            config = registry.load_env_cfg(name)
            change_config(config, changes)
            config.scene.num_envs, config.seed = num_envs, random.getrandbits(30)
            if not training:  # A score must mean the same at every evaluation.
                config.curriculum = {}
            place = "cpu" if device.type == "cpu" else f"cuda:{torch.cuda.current_device()}"
            env = ManagerBasedRlEnv(config, place, render_mode)
            limit = registry.load_rl_cfg(name).clip_actions
            return MjlabSimulator(RslRlVecEnvWrapper(env, limit), name)

        return self.batch_of(make, training)


class MjlabSimulator(RslRlSimulator):
    def __init__(self, wrapper: Any, name: str) -> None:
        super().__init__(wrapper)
        self.task_name, self.known_time_limit = name, wrapper.max_episode_length
        self.metadata = {"render_fps": 1 / self.inner.step_dt}

    def reset(self, *, seed: int | None = None) -> Any:
        with redirect_stdout(StringIO()):  # It prints each seed.
            return self.inner.reset(seed=seed)[0], {}

    def step(self, actions: Any) -> Any:
        """The wrapper's own step would not tell a fall at the time limit from a time-out."""
        if (limit := self.env.clip_actions) is not None:
            actions = actions.clamp(-limit, limit)
        return self.inner.step(actions)


def _find(task_id: str) -> tuple[Any, str]:
    """Return mjlab's registry, and the task's name in it."""
    if not find_spec("mjlab"):  # Unless its version is named, pip would replace PyTorch.
        raise UserError(f"{missing_extra('env=mjlab', 'mjlab')} torch=={version('torch')}")
    import warp

    warp.config.log_level = warp.LOG_WARNING  # It would print a line for each kernel that it loads.
    from mjlab.tasks import registry

    return registry, registered_name(task_id, registry.list_tasks)
