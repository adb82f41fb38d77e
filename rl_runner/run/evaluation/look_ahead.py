"""`look_ahead=true`: a Trictrac policy that thinks about the next roll before it plays."""

import torch
from torch import Tensor

from rl_runner.agents.sac_discrete.policy import SoftActorCritic
from rl_runner.envs.trictrac.config import TrictracConfig
from rl_runner.envs.trictrac.look_ahead import expected_returns
from rl_runner.envs.trictrac.plays import GO
from rl_runner.errors import UserError
from rl_runner.interfaces import Observation, Policy
from rl_runner.run.config import RunConfig

CANDIDATES = 3  # Each play that is considered costs 21 more decisions of the network.


class LookingAhead(Policy):
    """It takes the best of the actor's likeliest plays.

    The critics value a position as if the side to act met its training opponents, who are often
    weak. Alone, the view from the other side would thus miss what I can build, so my own joins it.

    Whether to go stays the actor's choice. A network that mostly wins overrates the side to act,
    and only going keeps the turn.
    """

    def __init__(self, policy: Policy, config: RunConfig) -> None:
        super().__init__()
        if not (isinstance(policy, SoftActorCritic) and isinstance(config.env, TrictracConfig)):
            raise UserError(
                "look_ahead=true needs a run of algo=sac_discrete env=trictrac, and this is one "
                f"of algo={config.algo.kind} env={config.env.kind}. Leave it out."
            )
        if policy.state_size:
            raise UserError("look_ahead=true needs a network with no memory. Leave it out.")
        self.policy, self.settings, self.state_size = policy, config.env, 0

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        menu = self.policy.menu(observation)
        width = min(CANDIDATES, menu.actions.shape[1])
        slots = self.policy.log_probs(menu).topk(width).indices
        actions = menu.actions.gather(1, slots)
        open_to = menu.legal.gather(1, slots) & (actions != GO)
        # A finished game has one action, so it is left out here with any other forced play.
        open_to &= (actions[:, :1] != GO) & (open_to.sum(1, keepdim=True) > 1)
        returns = torch.full(actions.shape, -torch.inf, device=actions.device)
        if len(rows := open_to.nonzero()[:, 0]):
            features, plays = observation.features[rows], actions[open_to]
            ahead = expected_returns(features, plays, self._value_of, self.settings)
            returns[open_to] = (ahead + self._q(features, plays)) / 2
        return actions.gather(1, returns.argmax(1, keepdim=True)).squeeze(1), state

    def _value_of(self, observation: Observation) -> Tensor:
        return self._q(observation.features, self.policy.choose(observation, deterministic=True))

    def _q(self, features: Tensor, actions: Tensor) -> Tensor:
        q = [critic.of_actions(features, actions) for critic in self.policy.critics]
        return torch.stack(q).mean(0)
