"""Putting a checkpoint's weights into a policy, naming whatever does not fit."""

import logging
from pathlib import Path
from typing import Any

import torch
from gymnasium.spaces import flatdim

from rl_runner.backends.fast_path import TURNED_OFF, held_by
from rl_runner.errors import UserError
from rl_runner.interfaces import Policy, TaskSpec
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.config import RunConfig
from rl_runner.run.policies import build_policy
from rl_runner.spaces import as_stored, leaves

log = logging.getLogger(__name__)

MOST_NAMED = 3


def load_weights(
    policy: Policy, checkpoint: Checkpoint, path: Path, spec: TaskSpec, needs_critic: bool = True
) -> bool:
    """Load the weights into a policy that was built for the task `spec`.

    Return whether the critic's were among them, as they must be if it `needs_critic`.
    """
    stored, own = checkpoint.state["policy"], policy.state_dict()
    there, here = ({name: list(v.shape) for name, v in each.items()} for each in (stored, own))
    differing = [name for name in here | there if here.get(name) != there.get(name)]
    misfits = [
        f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here"
        for name in differing
        if needs_critic or not policy.belongs_to_critic(name)
    ]
    if misfits:
        more = f"; and {len(misfits) - MOST_NAMED} more" if len(misfits) > MOST_NAMED else ""
        algo, network, env = (checkpoint.config[group] for group in ("algo", "network", "env"))
        encoder = checkpoint.config["encoder"]["kind"]
        raise UserError(
            f"The weights in {path} do not fit: {'; '.join(misfits[:MOST_NAMED])}{more}. They come "
            f"from algo={algo['kind']} network={network['kind']} env={env['name']}: use the "
            f"network settings and the spaces that they were trained with, and encoder={encoder}."
        )
    if differing:
        stored = {
            name: own[name] if policy.belongs_to_critic(name) else stored[name] for name in own
        }
    policy.load_state_dict(stored)
    trained = checkpoint.spec
    if trained.action_space != as_stored(spec.action_space):
        log.warning(
            f"{path} was trained to act in {trained.action_space}, and this task acts in "
            f"{spec.action_space}. Its actions are mapped onto the new bounds, so the same "
            "weights now give other actions."
        )
    if trained.observation_space != as_stored(spec.observation_space):
        log.warning(
            f"{path} was trained to observe {trained.observation_space}, and this task gives "
            f"{spec.observation_space}. The weights will read it as if nothing had changed."
        )
    return not differing


def restore_policy(config: RunConfig, checkpoint: Checkpoint, path: Path) -> Policy:
    """Rebuild a trained policy on the CPU, leaving the caller's random numbers undisturbed."""
    with torch.random.fork_rng(devices=[]):
        spec = config.env.restore_spec(checkpoint.spec)
        policy = build_policy(config, spec)
    load_weights(policy, checkpoint, path, spec)
    if not getattr(config.algo, "fused", True):
        for _, kernel in held_by(policy.named_modules()):
            kernel.refuse(TURNED_OFF)
    return policy.eval()


def check_same_task(checkpoint: Checkpoint, now: TaskSpec, path: Path) -> None:
    """Refuse a task that has changed so much that the checkpoint's policy cannot play it."""

    def form(spec: TaskSpec) -> Any:
        parts = [(key, type(leaf), flatdim(leaf)) for key, leaf in leaves(spec.observation_space)]
        return parts, as_stored(spec.action_space)

    trained = checkpoint.spec
    if form(trained) != form(now):
        raise UserError(
            f"{path} observes {trained.observation_space} and acts in {trained.action_space}, but "
            f"this task has {now.observation_space} and {now.action_space}. Undo that change."
        )
    if now.masked and not trained.masked:
        algo = RunConfig.from_dict(checkpoint.config, trusted=True).algo
        if not algo.accepts.masks:
            raise UserError(
                f"The task now gives an action mask, which algo={algo.kind} of {path} would "
                "ignore. Undo that change, or train on the masked task with algo=ppo."
            )
