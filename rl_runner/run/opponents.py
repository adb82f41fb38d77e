"""Trained policies as the opponent in a two-player task."""

import copy
from collections.abc import Mapping
from typing import Any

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
    SelfPlayConfig,
    State,
    Stateful,
    TaskConfig,
    TaskSpec,
    TwoPlayerEnv,
)
from rl_runner.run.checkpoints.trust import UNUSED_BY_POLICY, check_trust
from rl_runner.run.checkpoints.weights import restore_policy
from rl_runner.run.config import RunConfig
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.spaces import as_stored

STAND_IN = -1  # This member plays until a pool has any. It is the policy as the pool first saw it.


def frozen(policy: Policy, weights: State | None = None) -> Policy:
    """Return a copy on the CPU, with other weights if they are given."""
    twin = copy.deepcopy(policy).cpu().eval()
    if weights is not None:
        twin.load_state_dict(weights)
    return twin


class Panel(Opponent):
    """Each game is played by one of several policies, drawn evenly, with a memory for each env.

    All the games that one member is playing go through it as one batch.
    """

    def __init__(self, members: Mapping[int, Policy], num_envs: int, deterministic: bool) -> None:
        self.members, self.deterministic = dict(members), deterministic
        self.eligible = list(members)  # A new game draws from these.
        self.drawn = torch.full((num_envs,), self.eligible[0])
        self.state = torch.zeros(num_envs, members[self.eligible[0]].state_size)

    @torch.no_grad()
    def __call__(self, observation: Observation, envs: Tensor, first: Tensor) -> Tensor:
        if first.any():
            self.drawn[envs[first]] = self.draw(int(first.sum()))
        drawn, order = self.drawn[envs].sort(stable=True)
        keys, counts = drawn.unique_consecutive(return_counts=True)
        actions = []
        for key, rows in zip(keys.tolist(), order.split(counts.tolist()), strict=True):
            seen, own = observation.at(rows) if len(keys) > 1 else observation, envs[rows]
            action, self.state[own] = self.members[key].act(
                seen, self.state[own], first[rows], self.deterministic
            )
            actions.append(action)
        return torch.cat(actions)[order.argsort()]

    def draw(self, count: int) -> Tensor:
        eligible = torch.tensor(self.eligible)
        return eligible if len(eligible) == 1 else eligible[torch.randint(len(eligible), (count,))]


class FrozenOpponent(Panel):
    def __init__(self, policy: Policy, num_envs: int, deterministic: bool) -> None:
        super().__init__({0: frozen(policy)}, num_envs, deterministic)

    def state_dict(self) -> State:
        return {"state": self.state, "policy": self.members[0].state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.state = state["state"]
        self.members[0].load_state_dict(state["policy"])


class Pool:
    """The learner's newest frozen copies, by the step that they were frozen at."""

    def __init__(self, learner: Policy, rival: Rival) -> None:
        self.learner, self.rival = learner, rival
        self.copies: dict[int, Policy] = {}

    def update(self, steps: int) -> None:
        if not self.copies or steps - max(self.copies) >= self.rival.pool_every:
            self.copies[steps] = frozen(self.learner)
            self.copies = dict(sorted(self.copies.items())[-self.rival.pool_size :])

    def state_dict(self) -> State:
        return _weights_of(self.copies)

    def load_state_dict(self, state: State) -> None:
        self.copies = _copies_with(self.learner, state)


class OpponentPool(Panel):
    """Self-play. A copy that leaves the pool still finishes the games that it began."""

    def __init__(self, learner: Policy, num_envs: int, rival: Rival) -> None:
        super().__init__({STAND_IN: frozen(learner)}, num_envs, rival.deterministic)
        self.pool, self.rival = Pool(learner, rival), rival

    def before_iteration(self, steps: int) -> None:
        self.pool.update(steps)
        self.eligible = list(self.pool.copies)
        if self.rival.pool_draw == "iteration":
            self.eligible = [self.eligible[int(torch.randint(len(self.eligible), ()))]]
            self.drawn[:] = self.eligible[0]
        elif (waiting := self.drawn == STAND_IN).any():
            self.drawn[waiting] = self.draw(int(waiting.sum()))
        playing = self.drawn.tolist()
        self.members = {k: v for k, v in self.members.items() if k in playing} | self.pool.copies

    def lasting_parts(self) -> Mapping[str, Stateful]:
        return {"pool": self.pool}

    def state_dict(self) -> State:
        retired = {k: v for k, v in self.members.items() if k not in self.pool.copies}
        return {
            "state": self.state,
            "drawn": self.drawn,
            "pool": self.pool.state_dict(),
            "retired": _weights_of(retired),
        }

    def load_state_dict(self, state: State) -> None:
        self.pool.load_state_dict(state["pool"])
        self.state, self.drawn = state["state"], state["drawn"]
        self.members |= _copies_with(self.pool.learner, state["retired"]) | self.pool.copies


def _weights_of(policies: Mapping[int, Policy]) -> State:
    return {str(steps): policy.state_dict() for steps, policy in policies.items()}


def _copies_with(policy: Policy, weights: State) -> dict[int, Policy]:
    return {int(steps): frozen(policy, weights[steps]) for steps in sorted(weights, key=int)}


def seat_opponent(env: BatchedEnv, policy: Policy, trust: bool) -> None:
    """Give a two-player task the trained opponent that it names, if it names one."""
    if not isinstance(env, TwoPlayerEnv) or (rival := env.rival) is None:
        return
    if rival.source == SELF_PLAY:
        env.opponent = OpponentPool(policy, env.num_envs, rival)
    else:
        player = load_player(rival.source, env.spec, rival.game, trust)
        env.opponent = FrozenOpponent(player, env.num_envs, rival.deterministic)


def load_player(source: str, spec: TaskSpec, game: str | None, trust: bool) -> Policy:
    """Load a checkpoint to play the game that has this spec and this `game_name`."""
    path, checkpoint = open_checkpoint(source, prefer="best")
    check_trust(path, checkpoint.config, trust, unused=UNUSED_BY_POLICY)
    config = RunConfig.from_dict(checkpoint.config, trusted=True)
    theirs = _game_name(config.env)
    if _spaces(checkpoint.spec) != _spaces(spec) or (game and theirs and game != theirs):
        task = f"env.id={config.env.id}" if hasattr(config.env, "id") else f"env={config.env.name}"
        sizes = " with other spaces" if game == theirs and game else ""
        raise UserError(
            f"The opponent {path} was trained on another task, {task}{sizes}. Name a run of this "
            f"one, which observes {spec.observation_space} and acts in {spec.action_space}."
        )
    return restore_policy(config, checkpoint, path)


def _game_name(task: TaskConfig) -> str | None:
    return task.game_name() if isinstance(task, SelfPlayConfig) else None


def _spaces(spec: TaskSpec) -> Any:
    return as_stored(spec.observation_space), as_stored(spec.action_space)
