"""What `rl-play` does: one game of Trictrac, between a person and a checkpoint."""

from dataclasses import dataclass

import numpy as np
import torch

from rl_runner.envs.trictrac import text
from rl_runner.envs.trictrac.config import TrictracConfig
from rl_runner.envs.trictrac.gym_env import TrictracEnv
from rl_runner.envs.trictrac.positions import compact
from rl_runner.errors import UserError
from rl_runner.interfaces import Observation, Policy
from rl_runner.run.checkpoints.weights import restore_policy
from rl_runner.run.config import LARGEST_SEED
from rl_runner.run.evaluation.look_ahead import LookingAhead
from rl_runner.run.evaluation.scoring import ScoringConfig, config_for
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.settings import setting


@dataclass
class GameConfig:
    """The keys of `rl-play`."""

    checkpoint: str = setting(
        "", "The checkpoint file, or a run folder for its best one.", text=True
    )
    look_ahead: bool = setting(False, "The checkpoint looks one roll ahead, as in rl-eval.")
    seed: int | None = setting(
        None, "The seed decides the dice. Null gives new ones.", low=0, high=LARGEST_SEED
    )
    trust: bool = setting(False, "Let the checkpoint's config import the modules that it names.")


class _AnnouncingPlayer:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.state = policy.eval(), torch.zeros(1, policy.state_size)
        self.first = torch.tensor([True])

    @torch.no_grad()
    def __call__(self, features: np.ndarray, mask: np.ndarray) -> int:
        seen = Observation(torch.from_numpy(features)[None], torch.from_numpy(mask)[None])
        action, self.state = self.policy.act(seen, self.state, self.first, deterministic=True)
        self.first, dice = torch.tensor([False]), text.dice_of(_position(features))
        play = text.play_text(int(action), dice, by_opponent=True)
        print(f"The opponent rolls {dice[0]}-{dice[1]}: {play}.")
        return int(action)


def play_in_terminal(request: GameConfig) -> None:
    env = TrictracEnv(opponent=_AnnouncingPlayer(_opponent(request)))
    features, info = env.reset(seed=request.seed)
    while not env.ended:
        action = _ask(_position(features), np.flatnonzero(info["action_mask"]).tolist())
        if action is None:
            print("You leave the game.")
            return
        features, *_, info = env.step(action)
    verdict = "You win." if info["is_success"] else "You do not win."
    print(f"\n{text.score_text(_position(features))} {verdict}")


def _opponent(request: GameConfig) -> Policy:
    if not request.checkpoint:
        raise UserError("Name your opponent: checkpoint=RUN_FOLDER_OR_FILE.")
    path, checkpoint = open_checkpoint(request.checkpoint, prefer="best")
    config = config_for(ScoringConfig(trust=request.trust), path, checkpoint.config)
    if not isinstance(config.env, TrictracConfig):
        raise UserError(
            f"rl-play plays Trictrac, and {path} is from env={config.env.name}. Give it a run of "
            "env=trictrac."
        )
    policy = restore_policy(config, checkpoint, path)
    return LookingAhead(policy, config) if request.look_ahead else policy


def _ask(position: list[int], actions: list[int]) -> int | None:
    """Return the person's action, or None if they leave."""
    dice, choices = text.dice_of(position), {str(n): a for n, a in enumerate(actions, 1)}
    print(f"\n{text.board_text(position)}\nYou roll {dice[0]}-{dice[1]}.")
    for number, action in choices.items():
        print(f"{number:>5}) {text.play_text(action, dice)}")
    while True:
        try:
            answer = input(f"Your play (1 to {len(choices)}, or q to leave): ").strip()
        except EOFError:
            return None
        if answer in choices or answer == "q":
            return choices.get(answer)


def _position(features: np.ndarray) -> list[int]:
    return compact(torch.from_numpy(features)).tolist()
