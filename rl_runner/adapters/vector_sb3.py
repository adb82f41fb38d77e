"""An SB3 `VecEnv` with the interface of a Gymnasium `VectorEnv` that resets on the same step."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from rl_runner.adapters.reader import INFO_PARTS, find_key


class Sb3Simulator:
    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, venv: VecEnv, info_metrics: Sequence[str]) -> None:
        self.venv, self.num_envs, self.render_mode = venv, venv.num_envs, venv.render_mode
        self.single_observation_space = venv.observation_space
        self.single_action_space, self.metadata = venv.action_space, venv.metadata
        self.keys = {*INFO_PARTS, *info_metrics, "episode.r", "episode.l", "partial_episode"}
        self.has_envs = isinstance(venv.unwrapped, DummyVecEnv | SubprocVecEnv)
        self.has_lives = self.has_envs and all(venv.env_is_wrapped(EpisodicLifeEnv))
        # A Monitor beneath that wrapper reports a game only once its last life is lost.
        self.reports_games = self.has_lives and all(venv.env_is_wrapped(Monitor))

    def reset(self, *, seed: int | None = None) -> Any:
        if self.has_lives:  # Otherwise a reset in mid-game is ignored.
            self.set_attr("was_real_done", [True])
        if seed is not None:
            self.venv.seed(seed)
        return self.venv.reset(), self._joined(self._reset_infos())

    def step(self, actions: Any) -> Any:
        obs, reward, done, infos = self.venv.step(actions)
        done, last = np.asarray(done, bool), self._joined(infos)
        if not done.any():
            return obs, reward, done, done, last
        firsts = self._reset_infos()
        info = self._joined([firsts[i] if done[i] else infos[i] for i in range(self.num_envs)])
        if self.reports_games:
            last["partial_episode"] = ["episode" not in each for each in infos]
        finals = _objects(each.get("terminal_observation") for each in infos)
        if all(final is not None for final in finals[done]):
            info["final_obs"] = finals
        cut = np.array([each.get("TimeLimit.truncated", False) for each in infos], bool)
        return obs, reward, done & ~cut, done & cut, info | {"final_info": last}

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        if name == "has_wrapper_attr":
            return [self.has_envs and self.venv.has_attr(*args)]
        # To see whether an attribute is a method, a worker would have to send its whole env.
        if args or kwargs or name == "action_masks" or callable(self.venv.get_attr(name, 0)[0]):
            return self.venv.env_method(name, *args, **kwargs)
        return self.venv.get_attr(name)

    def set_attr(self, name: str, values: list[Any]) -> None:
        """Set the attribute beneath each env's wrappers, which SB3's own `set_attr` does not."""
        self.venv.env_method("set_wrapper_attr", name, values[0])

    def render(self) -> Any:
        return self.venv.get_images()

    def close(self) -> None:
        self.venv.close()

    def _joined(self, infos: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Turn an `info` for each env into an array for each key, with None where it is absent."""
        found = {key: [find_key(info, key) for info in infos] for key in self.keys if any(infos)}
        columns = {key: [own.get(last) for own, last in places] for key, places in found.items()}
        return {k: _objects(v) for k, v in columns.items() if any(x is not None for x in v)}

    def _reset_infos(self) -> list[dict[str, Any]]:
        """In Isaac Lab's wrapper, `unwrapped` is the simulator, which has none."""
        return getattr(self.venv.unwrapped, "reset_infos", self.venv.reset_infos)


def _objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, object)
