"""Other trainers, set up with the sizes of one of our runs. Each gives one iteration's function."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.vec_env import VecEnv

Iterate = Callable[[], object]


class FreeEnv(VecEnv):
    """The drone's shapes at no cost. Envs end in turn, each after `episode_steps`, or never."""

    def __init__(self, num_envs: int, episode_steps: int | None) -> None:
        super().__init__(num_envs, Box(-np.inf, np.inf, (12,)), Box(-1, 1, (4,)))
        self.observation = np.random.default_rng(0).normal(size=(num_envs, 12)).astype(np.float32)
        self.infos: list[dict[str, Any]] = [{} for _ in range(num_envs)]
        self.clocks, self.episode_steps = np.arange(num_envs), episode_steps

    def reset(self) -> np.ndarray:
        return self.observation

    def step_wait(self) -> Any:
        self.clocks += 1
        ended = self.clocks % self.episode_steps == 0 if self.episode_steps else self.clocks < 0
        return self.observation, self.observation[:, 0].copy(), ended, self.infos

    def get_attr(self, *_arguments: Any) -> list[Any]:
        return [None] * self.num_envs

    step_async = close = set_attr = env_method = env_is_wrapped = get_attr


def sb3(env: VecEnv, config: Any, recurrent: bool = False, **network: Any) -> Iterate:
    """This is SB3's PPO, or sb3-contrib's RecurrentPPO."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import PPO

    algorithm, policy = (RecurrentPPO, "MlpLstmPolicy") if recurrent else (PPO, "MlpPolicy")
    sizes = {name: getattr(config.algo, name) for name in ("n_steps", "batch_size", "n_epochs")}
    model = algorithm(policy, env, policy_kwargs=network, device=config.device, **sizes)
    return lambda: model.learn(config.algo.n_steps * env.num_envs, reset_num_timesteps=False)


class RslRlDrones:
    """Our drones in rsl_rl's interface."""

    num_actions = 4

    def __init__(self, config: Any) -> None:
        self.num_envs, self.device, self.cfg = config.env.num_envs, config.device, {}
        self.drones = config.env.build(self.num_envs, training=True).on(torch.device(self.device))
        self.observation = self.drones.reset(0)

    def get_observations(self) -> Any:
        from tensordict import TensorDict

        groups = {"policy": self.observation.features, "critic": self.observation.privileged}
        return TensorDict(groups, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        step = self.drones.step(actions)
        self.observation, ended = step.observation, step.terminated | step.truncated
        return self.get_observations(), step.reward, ended, {"time_outs": step.truncated}


def rsl_rl(config: Any, env: Any = None) -> Callable[..., object]:
    """It logs nothing, and uses TF32 on a GPU as we do. Without an `env`, it flies our drones.

    What it returns takes `init_at_random_ep_len`, for the first iteration.
    """
    from rsl_rl.runners import OnPolicyRunner

    algo, network, env = config.algo, config.network, env or RslRlDrones(config)
    model = {"class_name": "MLPModel", "obs_normalization": algo.normalize_observation}
    model |= {"hidden_dims": network.hidden_sizes, "activation": network.activation}
    actor, critic = env.get_observations().keys()
    settings = {
        "num_steps_per_env": algo.n_steps,
        "obs_groups": {"actor": [actor], "critic": [critic]},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model,
        "algorithm": {
            "class_name": "PPO",
            "schedule": "adaptive" if algo.lr_schedule == "adaptive" else "fixed",
            "num_learning_epochs": algo.n_epochs,
            "num_mini_batches": algo.n_steps * config.env.num_envs // algo.batch_size,
        },
    }
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    with redirect_stdout(sys.stderr):
        runner = OnPolicyRunner(env, settings, device=config.device)
    return partial(runner.learn, 1)


class Tallied:
    """Wraps an env in rsl_rl's interface, to keep the returns of its whole episodes."""

    def __init__(self, env: Any) -> None:
        vars(self).update(env=env, returns=[], sums=torch.zeros(env.num_envs))
        vars(self)["is_whole"] = torch.zeros(env.num_envs, dtype=torch.bool)  # The first is not.

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.env, name, value)

    def step(self, actions: torch.Tensor) -> Any:
        _, reward, done, _ = result = self.env.step(actions)
        done = done.bool()
        self.returns.extend(self.sums.add_(reward)[done & self.is_whole].tolist())
        self.sums.masked_fill_(done, 0)
        self.is_whole.logical_or_(done)
        return result
