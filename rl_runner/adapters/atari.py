"""`env=atari`: the games of ale-py, which preprocesses and steps them all in C++."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from rl_runner.adapters.batch import SimulatorBatch
from rl_runner.backends import machine
from rl_runner.errors import UserError, require_extra, suggest
from rl_runner.interfaces import BatchedEnv, TaskConfig
from rl_runner.settings import setting
from rl_runner.user_code import blaming

USUAL = {"max_num_frames_per_episode": 108_000, "frameskip": 4}
# These arguments of ale-py would change what a score means, or the order of the envs.
OURS = {"reward_clipping", "episodic_life", "life_loss_info", "autoreset_mode", "batch_size"}


@dataclass
class AtariConfig(TaskConfig):
    id: str = setting("", "The name of the game, such as Pong or SpaceInvaders.")
    kwargs: dict[str, Any] = setting(
        {}, "The arguments of ale-py's AtariVectorEnv, such as repeat_action_probability."
    )
    clip_rewards: bool = setting(
        True, "Training learns from the sign of each reward. Scores do not.", training_only=True
    )
    episodic_life: bool = setting(
        True,
        "Training treats each life as an episode. Scores are for whole games.",
        training_only=True,
    )

    def __post_init__(self) -> None:
        if not self.id:
            raise UserError("env=atari needs a game, as in env.id=Pong.")
        if taken := OURS & self.kwargs.keys():
            raise UserError(
                f"env.kwargs cannot hold {min(taken)}, which env=atari sets itself. "
                "See env.clip_rewards and env.episodic_life."
            )

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        require_extra("env=atari", "atari", "ale_py")
        from ale_py import roms
        from ale_py.vector_env import AtariVectorEnv

        games = {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}
        if self.id not in games:
            hint = suggest(self.id.removeprefix("ALE/").partition("NoFrameskip")[0], games)
            raise UserError(f"env.id={self.id} is no Atari game.{hint or ' One is env.id=Pong.'}")

        class Games(AtariVectorEnv):
            known_time_limit: int
            metadata = {}  # noqa: RUF012 (ale-py would write to the one that all VectorEnvs share.)

        threads = min(num_envs, machine.usable_cores())
        kwargs: dict[str, Any] = USUAL | {"num_threads": threads} | self.kwargs
        mode = AutoresetMode.SAME_STEP
        with blaming(f"Cannot make {self.id}"):
            made = Games(
                games[self.id], num_envs, autoreset_mode=mode, reward_clipping=False, **kwargs
            )
        aided = TrainingAids(made, training and self.clip_rewards, training and self.episodic_life)
        made.known_time_limit = -(-kwargs["max_num_frames_per_episode"] // kwargs["frameskip"])
        batch = AtariBatch(aided, mode, self, training)
        batch.cleanup.callback(made.close)
        batch.frames_per_second = 60 / kwargs["frameskip"]
        return batch


class TrainingAids(VectorWrapper):
    """Clips rewards and ends an episode at each lost life, and reports whole games' scores."""

    def __init__(self, games: VectorEnv[Any, Any, Any], clip: bool, episodic_life: bool) -> None:
        super().__init__(games)
        self.clip, self.episodic_life = clip, episodic_life

    def reset(self, **arguments: Any) -> Any:
        obs, info = self.env.reset(**arguments)
        self.lives = info["lives"].copy()
        self.scores, self.lengths = np.zeros((2, self.num_envs))
        return obs, info

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        over, scores, lengths = terminated | truncated, self.scores + reward, self.lengths + 1
        if over.any():
            info["episode"] = {"r": scores, "l": lengths}
        self.scores, self.lengths = scores * ~over, lengths * ~over
        if self.episodic_life:
            # Some games show no lives for a few frames before they end.
            lost = (info["lives"] < self.lives) & (info["lives"] > 0) & ~over
            info["partial_episode"], terminated = lost, terminated | lost
            self.lives = info["lives"].copy()
        return obs, np.sign(reward) if self.clip else reward, terminated, truncated, info


class AtariBatch(SimulatorBatch):
    may_stagger = False

    def render(self) -> np.ndarray:
        """Draw the newest frame as the policy sees it, since ale-py's vector form has no screen."""
        frame = self.observation.features[0].view(self.spec.frame_space.shape or ())[-1].numpy()
        return frame if frame.ndim == 3 else np.dstack([frame] * 3)
