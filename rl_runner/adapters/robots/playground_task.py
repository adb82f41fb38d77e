"""`env=playground`: the tasks of MuJoCo Playground, which are pure functions in JAX."""

import os
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from typing import Any

from rl_runner.adapters.robots.config import RobotConfig, change_config, registered_name
from rl_runner.adapters.robots.rsl_rl_settings import as_preset
from rl_runner.errors import UserError, require_extra
from rl_runner.interfaces import BatchedEnv
from rl_runner.settings import setting


@dataclass
class PlaygroundConfig(RobotConfig):
    randomize: bool = setting(
        False, "Give each env its own physics, by the task's function for domain randomisation."
    )

    @classmethod
    def own_preset(cls, task_id: str, algo: str) -> dict[str, Any]:
        """Its robots have settings for rsl_rl, in the form of version 2."""
        if algo != "ppo":
            return {}
        playground, name = _find(task_id)
        from mujoco_playground.config import locomotion_params, manipulation_params

        if name in playground.locomotion.ALL_ENVS:
            runner = locomotion_params.rsl_rl_config(name).to_dict()
        elif name in playground.manipulation.ALL_ENVS:
            runner = manipulation_params.rsl_rl_config(name).to_dict()
        else:
            return {}
        policy = runner["policy"]
        for role in ("actor", "critic"):
            runner[role] = {
                "hidden_dims": policy[f"{role}_hidden_dims"],
                "activation": policy["activation"],
                "obs_normalization": runner["empirical_normalization"],
                "distribution_cfg": {"init_std": policy["init_noise_std"]},
            }
        return as_preset(runner, name)

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        playground, name = _find(self.id)
        from rl_runner.adapters.robots.playground_simulator import PlaygroundSimulator, jax_device

        registry, device = playground.registry, jax_device(self.device)

        def make(changes: dict[str, Any], render_mode: str | None) -> PlaygroundSimulator:
            config = registry.get_default_config(name)
            if device.platform == "cpu" and "impl" in config:
                config.impl = "jax"  # Warp is many times slower on a CPU.
            change_config(config, changes)
            randomize = registry.get_domain_randomizer(name) if self.randomize else None
            if self.randomize and randomize is None:
                raise UserError(f"{name} has no domain randomisation. Leave out env.randomize.")
            task = registry.load(name, config)
            return PlaygroundSimulator(name, task, config, num_envs, device, randomize, render_mode)

        return self.batch_of(make, training)


def _find(task_id: str) -> tuple[Any, str]:
    """Return the library, and the task's name in it."""
    require_extra("env=playground", "playground", "mujoco_playground")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the GPU too.
    with redirect_stdout(StringIO()):
        import mujoco_playground as playground

    def list_names() -> list[str]:
        suites = playground.dm_control_suite, playground.locomotion, playground.manipulation
        return [name for suite in suites for name in suite.ALL_ENVS]

    return playground, registered_name(task_id, list_names)
