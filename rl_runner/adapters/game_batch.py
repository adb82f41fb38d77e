"""Many turn-based games as a task for one agent. The opponent moves inside `reset` and `step`."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space
from torch import Tensor

from rl_runner import spaces
from rl_runner.adapters.checks import check_task
from rl_runner.adapters.env_group import Recipe
from rl_runner.adapters.game import GameGroup, Next, Turn
from rl_runner.adapters.hosted import HostedEnvs, VectorizedConfig
from rl_runner.adapters.seeding import env_seeds
from rl_runner.interfaces import Observation, Opponent, Stateful, Step, TwoPlayerEnv


class RandomPlayer(Opponent):
    """Takes any legal action, evenly. Like a policy, it draws on PyTorch's generator."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = deepcopy(space)

    def __call__(self, observation: Observation, envs: Any = None, first: Any = None) -> Tensor:
        count = len(observation.features)
        if observation.mask is None:
            self.space.seed(int(torch.randint(2**31, ())))
            leaves = [leaf for _, leaf in spaces.leaves(self.space)]
            rows = [np.hstack([np.ravel(leaf.sample()) for leaf in leaves]) for _ in range(count)]
            shape = (-1,) if self.space.shape is None else self.space.shape
            return torch.from_numpy(np.array(rows)).view(count, *shape)
        counts, starts = spaces.choices(self.space)
        scores = torch.rand(observation.mask.shape) + observation.mask
        options = torch.stack([own.argmax(1) for own in scores.split(counts.tolist(), 1)], 1)
        return (options + torch.from_numpy(starts)).view(count, *self.space.shape or ())


class GameBatch(HostedEnvs, TwoPlayerEnv):
    """In each env the learner changes seats after every game."""

    group_type = GameGroup

    def __init__(self, recipe: Recipe, num_envs: int, config: VectorizedConfig) -> None:
        super().__init__(recipe, num_envs, config)
        with self.closed_on_failure():
            self.spec = self.hosts.call("describe", [()], patient=True)[0]
        self.opponent = self.random_player = RandomPlayer(self.spec.action_space)
        flatten = spaces.Flattener(self.spec.observation_space)
        # These hold the latest Turn of each game, except that rewards add up over a step.
        self.next = np.zeros(num_envs, np.int64)
        self.features = np.zeros((num_envs, flatten.size), flatten.dtype)
        self.masks = np.ones((num_envs, spaces.mask_size(self.spec.action_space)), bool)
        self.rewards, self.leads = np.zeros(num_envs), np.zeros(num_envs)
        self.seats = np.zeros(num_envs, np.int64)
        self.opponent_has_moved = np.zeros(num_envs, bool)
        self.paused = np.zeros(num_envs, bool)
        if recipe.training:
            with self.closed_on_failure():
                check_task(self, "The game")

    def reset(self, seed: int) -> Observation:
        return self.reset_to(0, seed)

    def reset_to(self, first_episode: int, seed: int) -> Observation:
        everyone = np.arange(self.num_envs)
        self.seats, self.paused[:] = (first_episode + everyone) % 2, False
        seeds = np.array(env_seeds(seed, self.num_envs)) % 2**31  # Many games take a C int.
        # A reset seeds the global generators. In this process, PyTorch's belongs to the agent.
        with torch.random.fork_rng(devices=[]):
            self._ask("deal", everyone, self.seats, seeds)
        self.opponent_has_moved[:] = False
        self._let_opponent_move()
        return self._observe(everyone)

    def step(self, action: Tensor) -> Step:
        everyone, playing = np.arange(self.num_envs), np.flatnonzero(~self.paused)
        self.rewards[:] = 0
        self._ask("move", playing, action.numpy(force=True)[playing])
        self._let_opponent_move()
        terminated, truncated = self.next == Next.TERMINATED, self.next == Next.TRUNCATED
        over = terminated | truncated
        won, lost = over & (self.leads > 0), over & (self.leads < 0)
        results = {"win_rate": won, "draw_rate": ~(won | lost), "loss_rate": lost}
        reward = torch.from_numpy(self.rewards.astype(np.float32))
        observation = final = self._observe(everyone)
        if len(ended := np.flatnonzero(over)):
            self.seats[ended] ^= 1
            self.opponent_has_moved[ended] = False
            self._ask("deal", ended, self.seats[ended])
            self._let_opponent_move()
            observation = self._observe(everyone)
        metrics = {name: torch.from_numpy(values).float() for name, values in results.items()}
        flags = torch.from_numpy(terminated), torch.from_numpy(truncated)
        return Step(observation, reward, *flags, final_observation=final, metrics=metrics)

    def pause(self, envs: np.ndarray) -> None:
        self.paused |= envs

    def baselines(self) -> Mapping[str, Callable[[Observation], Tensor]]:
        return {"random": self.random_player}

    def render_ending(self) -> np.ndarray | None:
        return self.hosts.call("render_ending", [()])[0]

    def lasting_parts(self) -> Mapping[str, Stateful]:
        return self.opponent.lasting_parts() if self.opponent else {}

    def _let_opponent_move(self) -> None:
        """Each round asks the opponent once, for its moves in all the games that await one."""
        assert self.opponent is not None
        while len(chosen := np.flatnonzero(self.next == Next.OPPONENT)):
            first = torch.from_numpy(~self.opponent_has_moved[chosen])
            self.opponent_has_moved[chosen] = True
            actions = self.opponent(self._observe(chosen), torch.from_numpy(chosen), first)
            self._ask("move", chosen, actions.numpy(force=True))

    def _ask(self, method: str, chosen: np.ndarray, *by_game: np.ndarray) -> None:
        """Call a method of `GameGroup` for the chosen games, and note where each then stands."""
        shares = []
        for group in self.groups:
            own = (group.start <= chosen) & (chosen < group.stop)
            shares.append((chosen[own] - group.start, *(values[own] for values in by_game)))
        if turns := [turn for share in self.hosts.call(method, shares) for turn in share]:
            columns: Any = Turn._make(zip(*turns, strict=True))
            self.next[chosen], self.leads[chosen] = columns.next, columns.lead
            self.features[chosen], self.masks[chosen] = columns.features, columns.mask
            self.rewards[chosen] += columns.reward

    def _observe(self, chosen: np.ndarray) -> Observation:
        mask = torch.from_numpy(self.masks[chosen]) if self.spec.masked else None
        return Observation(torch.from_numpy(self.features[chosen]), mask)
