"""Oracle policy distillation (Fang et al., 2021): two runs of the one PPO.

A teacher learns from the task's privileged view. It is then frozen, and labels the steps of a
student that never sees that view.
"""

import copy
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from rl_runner import spaces
from rl_runner.agents.figures import Figures
from rl_runner.agents.ppo import Ppo, PpoConfig, Targets
from rl_runner.experience.rollout import Rollout, Sequences
from rl_runner.interfaces import (
    Accepts,
    Agent,
    BatchedEnv,
    Iteration,
    Observation,
    Policy,
    State,
    Step,
)
from rl_runner.networks.actor_critic import ActorCritic
from rl_runner.settings import setting


@dataclass
class OpdConfig(PpoConfig):
    accepts: ClassVar[Accepts] = Accepts(spaces.SIMPLE_SPACES, masks=True, needs_privileged=True)

    privileged_critic: bool = setting(
        False, "Let a student's critic of its own read the privileged view.", fixed=True
    )
    distillation_weight: float = setting(
        0.01, "Weight of minus the log-probability of the teacher's likeliest action.", low=0
    )
    teacher_share: float = setting(
        0.3, "Share of the run's steps that train the teacher.", above=0, high=0.9, fixed=True
    )
    teacher: str | None = setting(
        None, "A run to take the teacher from. The student then has all the steps.", fixed=True
    )

    def lender(self) -> str | None:
        return self.teacher

    def build_agent(self, policy: ActorCritic, env: BatchedEnv, seed: int) -> Agent:
        oracle = OracleView(env)
        teacher = self.build_policy(oracle.spec, policy.actor_core.for_teacher())
        return Opd(self, policy, teacher.to(policy.value_head.weight.device), oracle, seed)


def oracle_view(observation: Observation) -> Observation:
    assert observation.privileged is not None
    return observation._replace(features=observation.privileged, privileged=None)


class OracleView(BatchedEnv):
    """A task with its privileged view in place of its observation."""

    def __init__(self, env: BatchedEnv) -> None:
        self.env, self.num_envs, self.device = env, env.num_envs, env.device
        view = Box(-np.inf, np.inf, (env.spec.privileged_size,))
        self.spec = replace(env.spec, observation_space=view, privileged_size=0)

    def reset(self, seed: int) -> Observation:
        return oracle_view(self.env.reset(seed))

    def step(self, action: Tensor) -> Step:
        step = self.env.step(action)
        following, final = oracle_view(step.observation), oracle_view(step.final_observation)
        return step._replace(observation=following, final_observation=final)

    def state_dict(self) -> State:
        return self.env.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.env.load_state_dict(state)


class Teacher(Policy):
    """The teacher's network, acting on the task as it is."""

    def __init__(self, network: ActorCritic) -> None:
        super().__init__()
        self.network, self.state_size = network, 0

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        return self.network.act(oracle_view(observation), state, first, deterministic)


class Student(Ppo):
    def __init__(
        self,
        config: OpdConfig,
        policy: ActorCritic,
        teacher: ActorCritic,
        env: BatchedEnv,
        seed: int,
    ) -> None:
        super().__init__(config, policy, env, seed)
        self.teacher, self.weight = teacher, config.distillation_weight

    @torch.no_grad()
    def targets(self, rollout: Rollout) -> Targets:
        """Labels follow the student's own path, and stay beside the observations."""
        labels = []
        for seen, state, first in self.in_spans(rollout):
            distribution, _ = self.teacher.distributions(oracle_view(seen), state, first)
            labels.append(self.teacher.head.sample(distribution, deterministic=True))
        rollout.notes["label"] = torch.cat(labels)
        return super().targets(rollout)

    def actor_loss(
        self, distribution: Tensor, rollout: Rollout, targets: Targets, batch: Sequences
    ) -> tuple[Tensor, Figures]:
        loss, figures = super().actor_loss(distribution, rollout, targets, batch)
        head, label = self.policy.head, batch.take(rollout.notes["label"])
        distillation = -head.log_prob(distribution, label).mean()
        figures["distillation_loss"] = distillation.detach()
        if not label.is_floating_point():
            agrees = head.sample(distribution, deterministic=True) == label
            figures["teacher_agreement"] = agrees.float().mean()
        return loss + self.weight * distillation, figures

    def total_loss(self, figures: dict[str, float]) -> float:
        return super().total_loss(figures) + self.weight * figures["distillation_loss"]


class Opd(Agent):
    policy: ActorCritic

    def __init__(
        self,
        config: OpdConfig,
        policy: ActorCritic,
        teacher: ActorCritic,
        oracle: OracleView,
        seed: int,
    ) -> None:
        self.config, self.policy, self.teacher = config, policy, teacher
        self.env, self.seed = oracle.env, seed
        self.helpers = {"teacher": Teacher(teacher)}
        self.learner = Ppo(config, teacher, oracle, seed)
        self.steps = {"teacher": 0, "student": 0}

    @property
    def phase(self) -> str:
        return "student" if isinstance(self.learner, Student) else "teacher"

    def iterate(self, progress: float) -> Iteration:
        share = self.config.teacher_share
        if self.phase == "teacher" and progress >= share:
            self.begin_student()
        if self.phase == "teacher":
            own_progress = progress / share
        else:  # counted in steps, since a resumed run may have a new total
            began = progress * self.steps["teacher"] / max(sum(self.steps.values()), 1)
            own_progress = (progress - began) / (1 - began)
        iteration = self.learner.iterate(own_progress)
        self.steps[self.phase] += iteration.steps
        return iteration._replace(phase=self.phase)

    def begin_student(self) -> None:
        self.learner = Student(self.config, self.policy, self.teacher, self.env, self.seed + 1)

    def borrow(self, state: State) -> None:
        if state.get("phase") != "student":
            raise ValueError("it holds no finished teacher. Give algo.teacher a run of algo=opd")
        try:
            self.teacher.load_state_dict(state["teacher"])
        except RuntimeError:
            raise ValueError(
                "its teacher does not fit. Use its network and task settings"
            ) from None
        self.begin_student()

    def state_dict(self) -> State:
        parts = {"teacher": self.teacher.state_dict(), "learner": self.learner.state_dict()}
        return parts | {"phase": self.phase, "steps": self.steps, "seed": self.seed}

    def load_state_dict(self, state: State) -> None:
        if state["learner"]["collector"]:  # a task that restarts should not replay its episodes
            self.seed = state["seed"]
        if state["phase"] == "student":
            trained = copy.deepcopy(self.policy.state_dict())
            self.begin_student()
            self.policy.load_state_dict(trained)  # a new learner adds to its statistics
        self.teacher.load_state_dict(state["teacher"])
        self.learner.load_state_dict(state["learner"])
        self.steps = state["steps"]
