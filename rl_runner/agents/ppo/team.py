"""PPO for several agents: MAPPO (Yu et al., 2022) with a joint critic, and IPPO with local ones.

The acting, the targets and the loss are those of `Ppo`, with one more axis for the agents.
"""

from typing import Any

import torch
from torch import Tensor

from rl_runner.agents.on_policy import Targets
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.backends import ranks
from rl_runner.backends.runtime import Runtime
from rl_runner.errors import UserError
from rl_runner.experience.batch import Batch
from rl_runner.experience.rollout import Rollout
from rl_runner.interfaces import BatchedEnv, Observation, State, TaskSpec


class TeamPpo(Ppo):
    """An agent's return ends as it leaves, until the task is seen to pay an absent agent.

    From then on its return runs to the episode's end, and its critic also learns while it is out.
    """

    def __init__(self, config: Any, policy: Any, env: BatchedEnv, runtime: Runtime) -> None:
        self.pays_absent = torch.zeros((), dtype=torch.bool, device=runtime.device)
        super().__init__(config, policy, env, runtime)

    def targets(self, rollout: Rollout) -> Targets:
        if (in_play := self.in_play(rollout)) is not None:
            is_paid = rollout["reward"].masked_fill(in_play, 0).any()
            self.pays_absent |= ranks.stacked(is_paid.float()).any()
            # Where a time limit takes one agent out, every return bootstraps.
            is_cut = rollout["next.truncated_agents"].any(-1) > rollout["terminated"]
            rollout["truncated"].logical_or_(is_cut)
        return super().targets(rollout)

    def endings(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        terminated, truncated = (
            flags.unsqueeze(-1).expand_as(rollout["reward"]) for flags in super().endings(rollout)
        )
        if (in_play := self.in_play(rollout)) is not None:
            stays = in_play & (rollout["next.in_play"] | rollout["next.truncated_agents"])
            terminated = terminated | ~(stays | self.pays_absent)
        return terminated, truncated

    def valued(self, rollout: Rollout) -> Tensor | None:
        return None if (in_play := self.in_play(rollout)) is None else in_play | self.pays_absent

    def value_weights(self, batch: Batch) -> Tensor | None:
        return (
            None if (own := self.weights(batch)) is None else own.masked_fill(self.pays_absent, 1)
        )

    def value_of(self, observation: Observation, state: Tensor) -> Tensor:
        """An agent that was cut short is valued as if it were still in play."""
        if observation.in_play is not None and observation.truncated_agents is not None:
            in_play = observation.in_play | observation.truncated_agents
            observation = observation._replace(in_play=in_play)
        return super().value_of(observation, state)

    def state_dict(self) -> State:
        return super().state_dict() | {"pays_absent_agents": bool(self.pays_absent)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.pays_absent.fill_(state["pays_absent_agents"])

    def observe(self, observation: Observation) -> None:
        policy: Any = self.policy
        policy.update_statistics(observation)


def sharing_groups(spec: TaskSpec, share_weights: bool | None) -> list[list[int]]:
    """Return the agents, by index, in the groups that share weights."""
    if share_weights is False:
        return [[index] for index in range(len(spec.agents))]
    views: Any = spec.observation_space
    moves: Any = spec.action_space
    forms = [(views[agent], moves[agent]) for agent in spec.agents]
    groups: dict[int, list[int]] = {}
    for index, form in enumerate(forms):
        groups.setdefault(forms.index(form), []).append(index)
    if share_weights and len(groups) > 1:
        one, other = (
            f"{spec.agents[i]} observes {forms[i][0]} and acts in {forms[i][1]}"
            for i in list(groups)[:2]
        )
        raise UserError(
            f"algo.share_weights=true needs every agent to have the same spaces, but {one}, while "
            f"{other}. Use algo.share_weights=null to share among the agents whose spaces agree, "
            "or false to share nothing."
        )
    return list(groups.values())
