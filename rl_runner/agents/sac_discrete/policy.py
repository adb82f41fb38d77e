"""The networks of discrete SAC: an actor and twin critics, with a number for each action."""

import copy
import math
from typing import Any

import torch
from gymnasium.spaces import Space
from torch import Tensor, nn

from rl_runner import spaces
from rl_runner.errors import UserError
from rl_runner.interfaces import CoreConfig, Observation, Policy, TaskSpec
from rl_runner.networks.afterstate import AfterstateConfig, AfterstateScores, Menu
from rl_runner.networks.heads import ILLEGAL_LOGIT, INITIAL_GAIN, choose_option
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.networks.tower import Tower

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


class FlatScores(nn.Module):
    """One output for each action, behind the methods of `AfterstateScores`."""

    def __init__(self, spec: TaskSpec, core: CoreConfig, actions: int, gain: float) -> None:
        super().__init__()
        self.tower = Tower(spec, core)
        self.scores = orthogonal_linear(self.tower.core.output_size, actions, gain)

    def menu(self, features: Tensor, mask: Tensor) -> Menu:
        return Menu(features, torch.arange(mask.shape[1], device=mask.device).expand_as(mask), mask)

    def of_menu(self, menu: Menu) -> Tensor:
        return self.scores(self.tower.feed_forward(menu.inputs))

    def of_actions(self, features: Tensor, actions: Tensor) -> Tensor:
        return self.scores(self.tower.feed_forward(features)).gather(1, actions[:, None]).squeeze(1)


class SoftActorCritic(Policy):
    def __init__(self, spec: TaskSpec, core: CoreConfig, temperature: float) -> None:
        super().__init__()
        self.state_size = 0
        self.actions = JointActions(spec.action_space)

        def scorer(gain: float) -> AfterstateScores | FlatScores:
            if isinstance(core, AfterstateConfig):
                return AfterstateScores(spec, core, gain)
            return FlatScores(spec, core, self.actions.count, gain)

        self.actor = scorer(INITIAL_GAIN)
        self.critics: Any = nn.ModuleList([scorer(CRITIC_GAIN), scorer(CRITIC_GAIN)])
        self.targets: Any = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))

    def menu(self, observation: Observation) -> Menu:
        """Made once for a batch, and read by all five networks."""
        return self.actor.menu(observation.features, self.actions.legal(observation))

    def log_probs(self, menu: Menu) -> Tensor:
        """Return [N, W]. Illegal slots get a finite value, whose probability is exactly 0."""
        return self.actor.of_menu(menu).where(menu.legal, ILLEGAL_LOGIT).log_softmax(-1)

    def choose(self, observation: Observation, deterministic: bool) -> Tensor:
        """Return the index[N] of a joint action."""
        menu = self.menu(observation)
        slot = choose_option(self.log_probs(menu), deterministic)
        return menu.actions.gather(1, slot[:, None]).squeeze(1)

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        return self.actions.to_action(self.choose(observation, deterministic)), state
