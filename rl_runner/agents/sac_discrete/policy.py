"""The networks of discrete SAC: an actor and twin critics, with a number for each action."""

import copy
import math
from typing import Any

import torch
from gymnasium.spaces import Discrete, Space
from torch import Tensor, nn

from rl_runner import spaces
from rl_runner.errors import UserError
from rl_runner.interfaces import CoreConfig, Observation, Policy, TaskSpec
from rl_runner.networks.afterstate import AfterstateConfig, AfterstateScores, Menu
from rl_runner.networks.heads import ILLEGAL_LOGIT, INITIAL_GAIN, choose_option
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.networks.recall import Past, RecallingTower

MOST_JOINT_ACTIONS = 4096
CRITIC_GAIN = 0.1


class JointActions(nn.Module):
    """Numbers every combination of a discrete space's choices, so that sums can run over them."""

    options: Tensor  # [A, K] each combination's option for each choice
    columns: Tensor  # [A, K] where a task's mask holds those
    starts: Tensor

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        counts, starts = map(torch.from_numpy, spaces.choices(space))
        self.count, self.shape = math.prod(counts.tolist()), space.shape or ()
        if len(counts) > 1 and self.count > MOST_JOINT_ACTIONS:
            raise UserError(
                f"{space} has {self.count:,} combinations, and algo=sac_discrete sums over at most "
                f"{MOST_JOINT_ACTIONS:,}. Use algo=ppo."
            )
        options = torch.stack(torch.unravel_index(torch.arange(self.count), counts.tolist()), 1)
        columns = options + counts.cumsum(0) - counts
        for name, value in (("options", options), ("columns", columns), ("starts", starts)):
            self.register_buffer(name, value, persistent=False)

    def legal(self, observation: Observation) -> Tensor:
        """Return [N, A]."""
        features, mask = observation.features, observation.mask
        if mask is None:
            return features.new_ones(features.shape[0], self.count, dtype=torch.bool)
        return mask if len(self.starts) == 1 else mask[:, self.columns].all(-1)

    def to_action(self, index: Tensor) -> Tensor:
        return (self.options[index] + self.starts).view(-1, *self.shape)

    def to_index(self, action: Tensor) -> Tensor:
        """Undo `to_action`."""
        counts = self.options[-1] + 1
        strides = self.count // counts.cumprod(0)
        return ((action.reshape(len(action), -1) - self.starts) * strides).sum(1)


class FlatScores(nn.Module):
    """One output for each action, behind the methods of `AfterstateScores`."""

    def __init__(
        self, spec: TaskSpec, core: CoreConfig, actions: int, gain: float, privileged: bool
    ) -> None:
        super().__init__()
        self.tower = RecallingTower(spec, core, Discrete(actions), privileged)
        self.scores = orthogonal_linear(self.tower.output_size, actions, gain)

    def of_menu(self, menu: Menu) -> Tensor:
        return self.scores(self.tower.recall(*menu.inputs))

    def of_actions(self, features: Tensor, actions: Tensor) -> Tensor:
        return self.scores(self.tower.feed_forward(features)).gather(1, actions[:, None]).squeeze(1)


class SoftActorCritic(Policy):
    def __init__(
        self, spec: TaskSpec, core: CoreConfig, temperature: float, privileged: bool = False
    ) -> None:
        super().__init__()
        if isinstance(core, AfterstateConfig) and (privileged or core.previous_action):
            raise UserError(
                "network=afterstate reads only the position that an action leads to, so leave out "
                "algo.privileged_critic and network.previous_action, or use network=mlp."
            )
        self.actions = JointActions(spec.action_space)

        def scorer(gain: float, privileged: bool) -> AfterstateScores | FlatScores:
            if isinstance(core, AfterstateConfig):
                return AfterstateScores(spec, core, gain)
            return FlatScores(spec, core, self.actions.count, gain, privileged)

        self.actor = scorer(INITIAL_GAIN, privileged=False)
        self.state_size = self.actor.tower.state_size if isinstance(self.actor, FlatScores) else 0
        self.critics: Any = nn.ModuleList(scorer(CRITIC_GAIN, privileged) for _ in range(2))
        self.targets: Any = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))

    def menu(self, observation: Observation, past: Past | None = None) -> Menu:
        """Made once for a batch, and read by all five networks."""
        legal = self.actions.legal(observation)
        if isinstance(self.actor, AfterstateScores):
            return self.actor.menu(observation.features, legal)
        every_action = torch.arange(legal.shape[1], device=legal.device).expand_as(legal)
        return Menu((observation, past), every_action, legal)

    def values(self, menu: Menu, observation: Observation, taken: Tensor) -> tuple[Tensor, Tensor]:
        """Return the menu's lower Q[N, W], with no gradient, and the taken action's Q[2, N]."""
        if isinstance(self.actor, FlatScores):
            q = torch.stack([critic.of_menu(menu) for critic in self.critics])
            return torch.minimum(*q.detach()), q.gather(2, taken.expand(2, -1)[..., None])[..., 0]
        with torch.no_grad():  # Each slot of such a menu costs as much as a whole step.
            lower = torch.minimum(*(critic.of_menu(menu) for critic in self.critics))
        return lower, torch.stack([c.of_actions(observation.features, taken) for c in self.critics])

    def log_probs(self, menu: Menu) -> Tensor:
        """Return [N, W]. Illegal slots get a finite value, whose probability is exactly 0."""
        return self.actor.of_menu(menu).where(menu.legal, ILLEGAL_LOGIT).log_softmax(-1)

    def choose(self, observation: Observation, deterministic: bool) -> Tensor:
        """Return the index[N] of a joint action, for a network with no state."""
        menu = self.menu(observation)
        slot = choose_option(self.log_probs(menu), deterministic)
        return menu.actions.gather(1, slot[:, None]).squeeze(1)

    def step(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the index[N] of a joint action, and the next state."""
        if isinstance(self.actor, AfterstateScores):
            return self.choose(observation, deterministic), state
        y, state = self.actor.tower.step(observation, state, first)
        logits = self.actor.scores(y).where(self.actions.legal(observation), ILLEGAL_LOGIT)
        index = choose_option(logits.log_softmax(-1), deterministic)
        return index, self.actor.tower.remember(state, index)

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        index, state = self.step(observation, state, first, deterministic)
        return self.actions.to_action(index), state

    def remember(self, state: Tensor, action: Tensor) -> Tensor:
        if isinstance(self.actor, AfterstateScores):
            return state
        return self.actor.tower.remember(state, self.actions.to_index(action))
