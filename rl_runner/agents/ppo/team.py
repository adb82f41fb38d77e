"""PPO for several agents: MAPPO (Yu et al., 2022) with a joint critic, and IPPO with local ones.

The acting, the targets and the loss are those of `Ppo`, with one more axis for the agents.
"""

from typing import Any

from torch import Tensor

from rl_runner.agents.ppo.agent import Ppo
from rl_runner.errors import UserError
from rl_runner.experience.rollout import Rollout
from rl_runner.interfaces import Observation, TaskSpec


class TeamPpo(Ppo):
    def endings(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """An agent's own episode also ends as it leaves, so no return spans its absence."""
        terminated, truncated = (
            flags.unsqueeze(-1).expand_as(rollout["reward"]) for flags in super().endings(rollout)
        )
        in_play = self.in_play(rollout)
        if in_play is not None:
            terminated = terminated | ~in_play | ~rollout["next.in_play"]
        return terminated, truncated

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
