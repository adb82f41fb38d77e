"""Trained policies as the opponent in a two-player task."""

import copy

import torch
from torch import Tensor

from rl_runner.errors import UserError
from rl_runner.interfaces import (
    SELF_PLAY,
    BatchedEnv,
    Observation,
    Opponent,
    Policy,
    Rival,
    State,
    TwoPlayerEnv,
)
from rl_runner.run.checkpoints.trust import UNUSED_BY_POLICY, check_trust
from rl_runner.run.checkpoints.weights import restore_policy
from rl_runner.run.config import RunConfig
from rl_runner.run.output.folder import open_checkpoint


class FrozenOpponent(Opponent):
    """Takes its likeliest action, on the CPU, with a recurrent state for each env."""

    def __init__(self, policy: Policy, num_envs: int) -> None:
        self.policy = copy.deepcopy(policy).cpu().eval()
        self.state = torch.zeros(num_envs, policy.state_size)

    @torch.no_grad()
    def __call__(self, observation: Observation, envs: Tensor, first: Tensor) -> Tensor:
        action, self.state[envs] = self.policy.act(observation, self.state[envs], first, True)
        return action

    def state_dict(self) -> State:
        return {"state": self.state, "policy": self.policy.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.state = state["state"]
        self.policy.load_state_dict(state["policy"])


class OpponentPool(FrozenOpponent):
    """Self-play: for each iteration, one of the learner's newest frozen copies, drawn evenly."""

    def __init__(self, policy: Policy, num_envs: int, rival: Rival) -> None:
        super().__init__(policy, num_envs)
        self.learner, self.rival = policy, rival
        self.pool: dict[str, State] = {}  # It holds weights by the step they were frozen at.

    def before_iteration(self, steps: int) -> None:
        ages = sorted(map(int, self.pool))
        if not ages or steps - ages[-1] >= self.rival.pool_every:
            self.pool[str(steps)] = {
                k: v.to("cpu", copy=True) for k, v in self.learner.state_dict().items()
            }
            ages = [*ages, steps][-self.rival.pool_size :]
            self.pool = {str(age): self.pool[str(age)] for age in ages}
        self.policy.load_state_dict(self.pool[str(ages[int(torch.randint(len(ages), ()))])])

    def state_dict(self) -> State:
        return super().state_dict() | {"pool": self.pool}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.pool = state["pool"]


def seat_opponent(env: BatchedEnv, policy: Policy, trust: bool) -> None:
    """Give a two-player task the trained opponent that it names, if it names one."""
    if not isinstance(env, TwoPlayerEnv) or env.rival is None:
        return
    if env.rival.source == SELF_PLAY:
        env.opponent = OpponentPool(policy, env.num_envs, env.rival)
    else:
        env.opponent = FrozenOpponent(_load(env.rival.source, env, trust), env.num_envs)


def _load(source: str, env: BatchedEnv, trust: bool) -> Policy:
    path, checkpoint = open_checkpoint(source, prefer="best")
    check_trust(path, checkpoint.config, trust, unused=UNUSED_BY_POLICY)
    config, theirs, ours = (
        RunConfig.from_dict(checkpoint.config, trusted=True),
        checkpoint.spec,
        env.spec,
    )
    if (theirs.observation_space, theirs.action_space) != (
        ours.observation_space,
        ours.action_space,
    ):
        raise UserError(
            f"The opponent {path} was trained on another task, env={config.env.name}. "
            "Give env.opponent a run of this one."
        )
    return restore_policy(config, checkpoint, path)
