"""PPO, with a further loss that pulls the policy towards a frozen teacher's actions."""

from typing import Any

import torch
from torch import Tensor

from rl_runner.agents.on_policy import Targets
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.agents.ppo.policy import ActorCritic
from rl_runner.agents.updater import Loss
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.batch import Batch
from rl_runner.experience.rollout import Rollout
from rl_runner.interfaces import BatchedEnv, Policy, State


class Student(Ppo):
    def __init__(
        self, config: Any, policy: ActorCritic, env: BatchedEnv, runtime: Runtime, teacher: Policy
    ) -> None:
        super().__init__(config, policy, env, runtime)
        # The teacher runs only in `targets`, so the runtime need not look into it.
        self.teach = teacher.act, teacher.remember
        self.teacher_state = torch.zeros(env.num_envs, teacher.state_size, device=runtime.device)

    def targets(self, rollout: Rollout) -> Targets:
        """The teacher follows the student's own path, and remembers the student's actions."""
        head, seen, labels, (act, remember) = self.policy.head, rollout.observation, [], self.teach
        for t, first in enumerate(rollout["first"]):
            action, state = act(seen.at(t), self.teacher_state, first, True)
            labels.append(head.to_sample(action))
            if state.shape[1]:
                self.teacher_state = remember(state, head.to_action(rollout["sample"][t]))
        targets, metrics = super().targets(rollout)
        return targets | {"label": torch.stack(labels)}, metrics

    def actor_loss(self, distribution: Tensor, batch: Batch) -> Loss:
        loss, metrics = super().actor_loss(distribution, batch)
        head, label, weights = self.policy.head, batch.extras["label"], self.scheduled
        if self.config.imitation_loss == "distance":
            imitation = head.distance(distribution, label).mean()
        else:
            imitation = -head.log_prob(distribution, label).mean()
        metrics["distillation_loss"] = imitation
        if not label.is_floating_point():
            agrees = head.sample(distribution, deterministic=True) == label
            metrics["teacher_agreement"] = agrees.float().mean()
        return weights["ppo_weight"] * loss + weights["distillation_weight"] * imitation, metrics

    def schedule(self, progress: float) -> dict[str, float]:
        """First it only imitates. PPO's loss then joins, and the imitation fades."""
        start, end = self.config.imitation_share, self.config.distillation_fade
        left = 1.0
        if end is not None and progress >= start:
            left = max(end - progress, 0) / (end - start) if end > start else 0.0
        return super().schedule(progress) | {
            "ppo_weight": float(progress >= start),
            "distillation_weight": self.config.distillation_weight * left,
        }

    def state_dict(self) -> State:
        return super().state_dict() | {"teacher_state": self.teacher_state}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if state["collector"] and self.teacher_state.numel():
            self.teacher_state = state["teacher_state"].to(self.runtime.device)
