"""The two phases of distillation: PPO trains the teacher, and then the student beside it."""

import copy
import logging
from collections.abc import Callable
from typing import Any

import torch

from rl_runner.agents.opd.oracle import OracleView, oracle_spec
from rl_runner.agents.opd.student import Student
from rl_runner.agents.opd.teacher import Teacher, check_actions, find_inputs, views_of
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.agents.ppo.policy import ActorCritic
from rl_runner.backends.runtime import Runtime
from rl_runner.errors import UserError
from rl_runner.interfaces import Agent, BatchedEnv, Iteration, Policy, State
from rl_runner.interfaces.agent import OtherRuns

log = logging.getLogger(__name__)

SAVED = ("steps", "teacher_run", "has_critic")


class Opd(Agent):
    policy: ActorCritic
    teacher: Teacher
    learner: Ppo

    def __init__(self, config: Any, policy: ActorCritic, env: BatchedEnv, runtime: Runtime) -> None:
        self.config, self.policy, self.env = config, policy, env
        self.runtime, self.seed = runtime, runtime.seed
        self.steps = {"teacher": 0, "student": 0}
        self.has_critic: bool | None = None  # This is set while a trained student waits to begin.
        # A checkpoint describes the teacher's run, so a resume does not need that run's folder.
        self.teacher_run: State | None = None
        if not config.teacher:
            network = self._own_teacher()
            settings = config.for_teacher(network.actor_core, env.num_envs)
            self.learner = Ppo(settings, network, OracleView(env), runtime)

    @property
    def phase(self) -> str:
        return "student" if isinstance(self.learner, Student) else "teacher"

    def meet(self, runs: OtherRuns, is_new: bool) -> None:
        self.runs, source = runs, self.config.teacher
        if not (source and is_new):
            return
        description, state = runs.read(source, "last")
        if (agent := state.get("agent", {})).get("phase") == "teacher":
            raise UserError(f"{source} holds no finished teacher. Resume that run first.")
        if agent.get("phase") == "student":  # What serves is that run's teacher.
            self.teacher_run = agent["teacher_run"] or description | {"is_oracle": True}
            weights = agent["teacher"]
        else:
            description, state = runs.read(source, "best")
            self.teacher_run, weights = description | {"is_oracle": False}, state["policy"]
        self._stored_teacher(self.teacher_run)
        self.teacher.network.load_state_dict(weights)
        self.begin_student()

    def start_from_trained(self, has_critic: bool) -> None:
        self.has_critic = has_critic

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
        self.learner = Student(self.config, self.policy, self.env, self.runtime, self.teacher)
        if self.has_critic is not None:
            self.learner.start_from_trained(self.has_critic)
        self.has_critic = None

    def results(self, score: Callable[[Policy], Any]) -> dict[str, Any]:
        if self.phase == "teacher":
            log.warning("The run ended while its teacher was learning. Give it more steps.")
        return {"teacher": score(self.teacher)}

    def state_dict(self) -> State:
        return {
            "teacher": self.teacher.network.state_dict(),
            "learner": self.learner.state_dict(),
            **{name: getattr(self, name) for name in ("phase", "seed", *SAVED)},
        }

    def load_state_dict(self, state: State) -> None:
        vars(self).update({name: state[name] for name in SAVED})
        if state["learner"]["collector"]:  # A task that restarts should not repeat its episodes.
            self.seed = state["seed"]
        if self.teacher_run:
            self._stored_teacher(self.teacher_run)
        elif self.config.teacher:
            self._own_teacher()
        if state["phase"] == "student":
            trained = copy.deepcopy(self.policy.state_dict())
            self.begin_student()
            self.policy.load_state_dict(trained)  # A new learner adds to its statistics.
        self.teacher.network.load_state_dict(state["teacher"])
        self.learner.load_state_dict(state["learner"])

    def _own_teacher(self) -> ActorCritic:
        spec = oracle_spec(self.env.spec)
        network = self.config.build_teacher(spec, self.policy.actor_core)
        inputs = views_of(self.env.spec)["privileged"]
        self.teacher = Teacher(network, spec, inputs).to(self.runtime.device)
        return network

    def _stored_teacher(self, description: State) -> None:
        """Make the described run's policy, or its own teacher, without the trained weights."""
        (run, spec), task = self.runs.rebuild(description), self.env.spec
        reads, build, inputs = self.config.teacher_reads, run.algo.build_policy, None
        try:
            check_actions(spec, task)
            if task.masked and not run.algo.accepts.masks:
                raise UserError(f"algo={run.algo.kind} would ignore this task's action mask.")
            if description["is_oracle"]:
                spec, build = oracle_spec(spec), run.algo.build_teacher
                reads = reads or (None if spec.groups else "privileged")
            elif not reads:
                inputs = self.runs.config.env.inputs_for(run.env)
            inputs, name = (
                (inputs, "what it was trained on") if inputs else find_inputs(spec, task, reads)
            )
        except UserError as error:
            raise UserError(f"{self.config.teacher} cannot teach on this task. {error}") from None
        with torch.random.fork_rng(devices=[]):
            network = build(spec, run.network)
        self.teacher = Teacher(network, spec, inputs).to(self.runtime.device).eval()
        self.runtime.notes.append(f"The teacher, of algo={run.algo.kind}, reads {name}.")
