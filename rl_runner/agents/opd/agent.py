"""The two phases of distillation: PPO trains the teacher, and then the student beside it."""

import copy
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rl_runner.agents.on_policy import Targets
from rl_runner.agents.opd.oracle import OracleView, Teacher, oracle_view
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.agents.ppo.policy import ActorCritic
from rl_runner.agents.updater import Loss
from rl_runner.backends.runtime import Runtime
from rl_runner.errors import UserError
from rl_runner.experience.batch import Batch
from rl_runner.experience.rollout import Rollout
from rl_runner.interfaces import Agent, Iteration, Policy, State

log = logging.getLogger(__name__)


class Student(Ppo):
    teacher: ActorCritic

    def targets(self, rollout: Rollout) -> Targets:
        """The teacher labels the student's own path, one step at a time to bound the memory."""
        seen, state, first = oracle_view(rollout.observation), rollout["state"], rollout["first"]
        labels = [
            self.teacher.choose(seen.at(t), state[t], first[t], deterministic=True)[0]
            for t in range(len(first))
        ]
        targets, metrics = super().targets(rollout)
        return targets | {"label": torch.stack(labels)}, metrics

    def actor_loss(self, distribution: Tensor, batch: Batch) -> Loss:
        loss, metrics = super().actor_loss(distribution, batch)
        head, label = self.policy.head, batch.extras["label"]
        metrics["distillation_loss"] = distillation = -head.log_prob(distribution, label).mean()
        if not label.is_floating_point():
            agrees = head.sample(distribution, deterministic=True) == label
            metrics["teacher_agreement"] = agrees.float().mean()
        return loss + self.config.distillation_weight * distillation, metrics


class Opd(Agent):
    policy: ActorCritic

    def __init__(
        self,
        config: Any,
        policy: ActorCritic,
        teacher: ActorCritic,
        oracle: OracleView,
        runtime: Runtime,
    ) -> None:
        self.config, self.policy, self.teacher = config, policy, teacher
        self.env, self.runtime, self.seed = oracle.env, runtime, runtime.seed
        self.learner = Ppo(config, teacher, oracle, runtime)
        self.steps = {"teacher": 0, "student": 0}

    @property
    def phase(self) -> str:
        return "student" if isinstance(self.learner, Student) else "teacher"

    def begin(self, agent_state_of: Callable[[str], State]) -> None:
        if not (source := self.config.teacher):
            return
        state = agent_state_of(source)
        if state.get("phase") != "student":
            raise UserError(
                f"{source} holds no finished teacher. Give algo.teacher a run of algo=opd."
            )
        try:
            self.teacher.load_state_dict(state["teacher"])
        except RuntimeError:
            raise UserError(
                f"Cannot use {source}: its teacher does not fit. Use its network and task settings."
            ) from None
        self.begin_student()

    def iterate(self, progress: float) -> Iteration:
        share = self.config.teacher_share
        if self.phase == "teacher" and progress >= share:
            log.info("The student learns from step %d.", self.steps["teacher"])
            self.begin_student()
        if self.phase == "teacher":
            own_progress = progress / share
        else:  # This is counted in steps, since a resumed run may have a new total.
            began = progress * self.steps["teacher"] / max(sum(self.steps.values()), 1)
            own_progress = (progress - began) / (1 - began)
        iteration = self.learner.iterate(own_progress)
        self.steps[self.phase] += iteration.steps
        return iteration._replace(label=self.phase, trains_policy=self.phase == "student")

    def begin_student(self) -> None:
        self.runtime.seed = self.seed + 1
        self.learner = Student(self.config, self.policy, self.env, self.runtime)
        self.learner.teacher = self.teacher

    def results(self, score: Callable[[Policy], Any]) -> dict[str, Any]:
        if self.phase == "teacher":
            log.warning("The run ended while its teacher was learning. Give it more steps.")
        return {"teacher": score(Teacher(self.teacher))}

    def state_dict(self) -> State:
        parts = {"teacher": self.teacher.state_dict(), "learner": self.learner.state_dict()}
        return parts | {"phase": self.phase, "steps": self.steps, "seed": self.seed}

    def load_state_dict(self, state: State) -> None:
        if state["learner"]["collector"]:  # A task that restarts should not repeat its episodes.
            self.seed = state["seed"]
        if state["phase"] == "student":
            trained = copy.deepcopy(self.policy.state_dict())
            self.begin_student()
            self.policy.load_state_dict(trained)  # A new learner adds to its statistics.
        self.teacher.load_state_dict(state["teacher"])
        self.learner.load_state_dict(state["learner"])
        self.steps = state["steps"]
