"""Trained policies as the opponent in a two-player task, which sees only a plain function."""

import copy

import torch
from torch import Tensor

from rl_runner.errors import UserError
from rl_runner.interfaces import (
    SELF_PLAY,
    BatchedEnv,
    Observation,
    Policy,
    Rival,
    State,
    TaskConfig,
)
from rl_runner.run.checkpoints.trust import check_trust
from rl_runner.run.checkpoints.weights import restore_policy
from rl_runner.run.config import RunConfig
from rl_runner.run.output.folder import open_checkpoint


class FrozenOpponent:
    """Takes its likeliest action, on the CPU, with a recurrent state for each copy of the task."""

    def __init__(self, policy: Policy, num_envs: int) -> None:
        self.policy = copy.deepcopy(policy).cpu().eval()
        self.state = torch.zeros(num_envs, policy.state_size)

    @torch.no_grad()
    def __call__(self, observation: Observation, copies: Tensor, first: Tensor) -> Tensor:
        action, self.state[copies] = self.policy.act(observation, self.state[copies], first, True)
        return action

    def follow(self, learner: Policy, steps: int) -> None:
        """Called before each iteration of training."""

    def state_dict(self) -> State:
        return {"state": self.state, "policy": self.policy.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.state = state["state"]
        self.policy.load_state_dict(state["policy"])


class OpponentPool(FrozenOpponent):
    """Self-play: for each iteration, one of the learner's newest frozen copies, drawn evenly."""

    def __init__(self, policy: Policy, num_envs: int, rival: Rival) -> None:
        super().__init__(policy, num_envs)
        self.rival = rival
        self.pool: dict[str, State] = {}  # weights by the step that they were frozen at

    def follow(self, learner: Policy, steps: int) -> None:
        ages = sorted(map(int, self.pool))
        if not ages or steps - ages[-1] >= self.rival.pool_every:
            self.pool[str(steps)] = {
                k: v.to("cpu", copy=True) for k, v in learner.state_dict().items()
            }
            ages = [*ages, steps][-self.rival.pool_size :]
            self.pool = {str(age): self.pool[str(age)] for age in ages}
        self.policy.load_state_dict(self.pool[str(ages[int(torch.randint(len(ages), ()))])])

    def state_dict(self) -> State:
        return super().state_dict() | {"pool": self.pool}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.pool = state["pool"]


def seat_opponent(
    task: TaskConfig, env: BatchedEnv, policy: Policy, trust: bool
) -> FrozenOpponent | None:
    """Give `env` the opponent that its config names, if that is not built into the task."""
    if (rival := task.rival()) is None:
        return None
    if rival.source == SELF_PLAY:
        env.opponent = OpponentPool(policy, env.num_envs, rival)
    else:
        env.opponent = FrozenOpponent(_load(rival.source, env, trust), env.num_envs)
    return env.opponent


def _load(source: str, env: BatchedEnv, trust: bool) -> Policy:
    path, checkpoint = open_checkpoint(source, prefer="best")
    check_trust(path, checkpoint.config, trust)
    config, theirs, ours = RunConfig.from_dict(checkpoint.config), checkpoint.spec, env.spec
    if (theirs.observation_space, theirs.action_space) != (
        ours.observation_space,
        ours.action_space,
    ):
        raise UserError(
            f"The opponent {path} was trained on another task, env={config.env.name}. "
            "Give env.opponent a run of this one."
        )
    return restore_policy(config, checkpoint, path)
