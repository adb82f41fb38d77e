"""The one training loop. It never asks which algorithm or task it holds."""

import json
import logging
import math
import time
import traceback
from collections import deque
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from functools import partial
from typing import Any, Protocol, cast

from rl_runner.backends import machine
from rl_runner.backends.fast_path import root_cause
from rl_runner.errors import GpuFailure, GpuPath, RunError, UserError
from rl_runner.interfaces import BatchedEnv, Iteration, State
from rl_runner.run import recovery
from rl_runner.run.callback import Callback, RunView, call_back
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.clock import Clock
from rl_runner.run.diagnosis import Diagnosis
from rl_runner.run.evaluation.selection import Selection
from rl_runner.run.evaluation.video import EvaluationVideos, prepare_drawing
from rl_runner.run.learner import Learner
from rl_runner.run.output.logs import Row
from rl_runner.run.output.text_log import TextLog
from rl_runner.run.output.writers import Writers
from rl_runner.run.paths import anchored_paths
from rl_runner.run.plan import Plan
from rl_runner.run.ranks import followers
from rl_runner.run.resuming import resume
from rl_runner.run.rows import evaluation_row, iteration_row
from rl_runner.run.signals import StopRequest
from rl_runner.run.summary import Summary

log = logging.getLogger(__name__)

LONGEST_UNSAVED_SECONDS = 300  # This applies when checkpoint.every is null.
RECENT_EPISODES = 100


class Display(Protocol):
    def begin(self, plan: Plan) -> None: ...

    def waiting(self, what: str) -> None:
        """Say what the run is doing, while it has no progress to show."""

    def write(self, step: int, row: Row, label: str) -> None: ...

    def close(self) -> None: ...


@anchored_paths()
def run_training(
    plan: Plan, display: Display | None = None, callback: Callback | None = None
) -> dict[str, Any]:
    """Carry out a plan, and return its summary. A mistake is found before any file is written."""
    with ExitStack() as cleanup:
        text_log = cleanup.enter_context(TextLog(plan.early_log))
        cleanup.enter_context(machine.using_threads(plan.config.threads))
        if display:
            cleanup.callback(display.close)
        if plan.checkpoint:
            cleanup.enter_context(plan.folder.locked())
        run = Run(plan, cleanup, display, callback)
        stop = cleanup.enter_context(StopRequest(plan.folder.path))
        if not plan.checkpoint:
            cleanup.enter_context(plan.folder.locked())
            plan.folder.check_free()  # Another process may have begun here since the plan.
        try:
            with plan.folder.room_reserved():
                text_log.open(plan.folder.log)
                run.open_folder(cleanup)
                run.train(stop)
            return run.finish()
        except KeyboardInterrupt:
            log.info("Interrupted at step %d.", run.clock.steps)
            run.write_summary("interrupted")
            raise
        except Exception as error:
            failure = run.fail(error)
            if not (failed := run.gpu_paths_at_fault(error)):
                raise failure from error
    train = partial(run_training, display=display, callback=callback)
    return recovery.continue_elsewhere(train, plan, failed)


class Run:
    def __init__(
        self, plan: Plan, cleanup: ExitStack, display: Display | None, callback: Callback | None
    ) -> None:
        self.plan, self.config, self.folder = plan, plan.config, plan.folder
        self.display, self.callback = display, callback
        self.clock, self.summary = Clock(), Summary(plan)
        if self.config.eval.video:
            prepare_drawing(f".{self.config.eval.video_format}")
        followers.init_workers(plan)
        self.wait_for("making the task and the networks")
        from_step = plan.checkpoint.steps if plan.checkpoint else None
        self.learner = learner = Learner(self.config, cleanup, from_step)
        self.env, self.agent, self.runtime = learner.env, learner.agent, learner.runtime
        followers.check_device(self.runtime.device)
        self.summary.describe_machine(self.runtime.device)
        self.selection = None
        if self.config.eval.episodes:
            self.selection = cleanup.enter_context(
                closing(Selection(self.config, self.folder, self.agent.policy, self.env))
            )
        self.videos = None
        if self.config.eval.video:
            self.videos = EvaluationVideos(self.config, self.folder.videos, self.agent.policy)
        self.notes = [*self.env.notes, *self.env.objections, *learner.curriculum.notes]
        if plan.checkpoint:
            self.notes += resume(plan, plan.checkpoint, learner, self.clock, callback is not None)
        with self.evaluating():
            pass  # This refuses a curriculum that evaluation could not undo.
        self.notes += self.runtime.notes
        self.writers = Writers(self.config, self.folder)
        self.diagnosis = Diagnosis(self.config, self.env.spec, self.folder.metrics)
        self.recent_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.saved_steps, self.saved_seconds = -1, 0.0
        self.stopped_by: str | None = None
        self.backend: dict[str, Any] = {}

    def evaluating(self) -> AbstractContextManager[None]:
        """Keep what a curriculum or a callback has changed out of the evaluation's envs."""
        return (
            self.learner.changes.undone_in(self.selection.env) if self.selection else nullcontext()
        )

    def wait_for(self, what: str) -> None:
        log.info("%s.", what[0].upper() + what[1:])
        if self.display:
            self.display.waiting(what)

    def open_folder(self, cleanup: ExitStack) -> None:
        plan, steps = self.plan, self.clock.steps
        self.save()  # This is first, so that whatever looks like a run can be resumed.
        self.folder.write_config(self.config.to_dict())
        self.write_summary("running")
        self.writers.open(steps, cleanup)
        if self.videos:
            self.videos.drop_after(steps)
        if self.display:
            self.display.begin(plan)
        log.info("Command: %s", plan.command)
        for note in self.notes:
            log.warning("%s", note)
        if plan.checkpoint:
            log.info("Resuming from step %d.", steps)
            if self.selection:
                with self.evaluating():
                    self.selection.rescore_best(self.agent.policy)

    def train(self, stop: StopRequest) -> None:
        if self.plan.checkpoint:
            self.check_stop_rules()
        if self.stopped_by:
            log.warning("The run has already met %s. Raise it, or set it to null.", self.stopped_by)
        while not self.is_halted and stop.signal is None:
            before, began = self.clock.steps, time.perf_counter()
            if not self.clock.iterations:
                self.wait_for(self.runtime.describe_start())
            followers.order_iteration(before, stop)
            iteration = self.learner.iterate(before)
            self.check_numbers(iteration)
            self.clock.count(iteration, time.perf_counter() - began)

            self.log_backend()
            row = iteration_row(iteration, self.clock, self.env, self.learner.curriculum.values)
            self.count_episodes(iteration)
            self.check_stop_rules()
            row |= self.evaluate_if_due(iteration, before)
            try:
                row |= self.consult_callback(row, iteration, before)
            finally:
                self.writers.write(self.clock.steps, row)
            if self.display:
                self.display.write(self.clock.steps, row, iteration.label)
            if self.is_due(self.diagnosis.interval, before):
                self.diagnosis.review()

            every = self.config.checkpoint.every
            overdue = self.clock.seconds - self.saved_seconds > LONGEST_UNSAVED_SECONDS
            if self.is_due(every, before) or (every is None and overdue):
                self.save()
                self.write_summary("running")
        if self.saved_steps != self.clock.steps:
            self.save()
        followers.shutdown()
        stop.raise_if_made()

    def count_episodes(self, iteration: Iteration) -> None:
        returns = iteration.episodes["return"]
        if iteration.trains_policy and len(returns):
            self.recent_returns.extend(returns[-RECENT_EPISODES:])
            self.clock.episodes += len(returns)
            if self.writers.episodes:
                table = self.env.tabulate(iteration.episodes)
                self.writers.episodes.write(self.clock.steps, self.clock.seconds, table)

    def evaluate_if_due(self, iteration: Iteration, before: int) -> dict[str, float]:
        if not (self.selection and iteration.trains_policy):
            return {}
        if not self.is_due(self.selection.interval, before):
            return {}
        if not (self.is_halted or self.selection.can_afford(self.clock)):
            return {}
        candidate = self.checkpoint({"policy": self.agent.policy.state_dict()})
        with self.evaluating():
            result = self.selection.consider(self.agent.policy, candidate)
            self.clock.evaluation_steps += self.selection.last_cost
            if self.videos:
                self.videos.film(self.clock.steps)
        log.info("Step %d: %s", self.clock.steps, json.dumps(result))
        self.check_stop_rules()
        return evaluation_row(result)

    def consult_callback(self, row: Row, iteration: Iteration, before: int) -> Row:
        """Return the metrics that the callback adds, and those of an evaluation if it stops."""
        if self.callback is None:
            return {}
        view = RunView(
            self.clock.steps, dict(row), cast(BatchedEnv, self.learner.changes), self.folder.path
        )
        try:
            call_back(self.callback, view)
        except RunError:
            self.save()  # The learner is sound, so a resume need lose nothing.
            raise
        if view.is_stopped and not self.stopped_by:
            self.stopped_by = "callback"
            if "eval/return_mean" not in row:
                return view.metrics | self.evaluate_if_due(iteration, before)
        return view.metrics

    @property
    def is_over(self) -> bool:
        return self.clock.steps >= self.config.steps or self.stopped_by is not None

    @property
    def is_halted(self) -> bool:
        return self.is_over or self.clock.steps >= (self.plan.pause_at or math.inf)

    def check_stop_rules(self) -> None:
        best = self.selection.best if self.selection else None
        met = self.config.stop.rule_met(self.clock, best.score if best else None)
        self.stopped_by = self.stopped_by or met

    def log_backend(self) -> None:
        if (backend := self.runtime.report()) != self.backend:
            self.backend = backend
            log.info("Backend: %s", json.dumps(backend))

    def finish(self) -> dict[str, Any]:
        if not self.is_over:
            log.info("Paused at step %d.", self.clock.steps)
            return self.write_summary("paused")
        results = {}
        if self.selection:
            self.wait_for("scoring the best checkpoint")
            with self.evaluating():
                results = self.selection.final_scores(self.agent, self.recent_returns)
            scored = self.selection.best or self.clock
            self.summary.scores = results | {"eval_steps": scored.steps}
        log.info("Finished at step %d: %s", self.clock.steps, json.dumps(results))
        return self.write_summary("finished")

    def fail(self, error: Exception) -> RunError:
        """Record a fault. Nothing is saved now, so the last good checkpoint stays."""
        if isinstance(error, RunError | UserError | GpuFailure):
            cause = str(error)
        elif isinstance(error, OSError):
            cause = f"Cannot write {error.filename or self.folder.path}: {error.strerror or error}."
        else:
            cause = f"{type(error).__name__}: {error}"
        message = f"The run failed after step {self.clock.steps}. {cause}"
        log.info("%s\n%s", message, getattr(error, "details", "") or traceback.format_exc())
        with suppress(OSError):
            self.write_summary("failed", error=message)
        if self.saved_steps >= 0:
            message += (
                f"\nSee {self.folder.log}. The checkpoint of step {self.saved_steps} is intact."
            )
        return RunError(message)

    def gpu_paths_at_fault(self, error: Exception) -> dict[GpuPath, str]:
        """Return the paths without which the run can go on after this error, if there are any."""
        if self.runtime.device.type != "cuda" or self.saved_steps < 0:
            return {}
        if failed := recovery.suspects(error, self.runtime.report()["fast"]):
            cause = (
                error if isinstance(error, GpuFailure) else f"The GPU failed: {root_cause(error)}."
            )
            log.warning(
                f"{cause} The run goes on from step {self.saved_steps} in a new process, without "
                f"{'its GPU fast paths' if len(failed) > 1 else 'that path'}."
            )
        return failed

    def is_due(self, every: int | None, before: int) -> bool:
        """Say whether the last iteration passed a multiple of `every` steps, or halted the run."""
        every = math.ceil(self.config.steps / 10) if every is None else every
        passed = every > 0 and self.clock.steps // every > before // every
        return passed or self.is_halted

    def check_numbers(self, iteration: Iteration) -> None:
        for name, value in iteration.statistics.items():
            if not math.isfinite(value):
                raise RunError(f"The {name} is {value}. Try a lower algo.learning_rate.")

    def checkpoint(self, state: State) -> Checkpoint:
        for name, weights in self.agent.policy.named_parameters():
            if not weights.isfinite().all():
                raise RunError(f"The weights {name} hold a NaN. Try a lower algo.learning_rate.")
        state = state | {"commands": self.summary.commands}
        return Checkpoint(self.config.to_dict(), self.env.spec, self.clock.steps, None, state)

    def save(self) -> None:
        state = followers.collect_state(self.learner) | {"clock": self.clock.state_dict()}
        self.folder.save_last(self.checkpoint(state), self.config.checkpoint.keep)
        self.saved_steps, self.saved_seconds = self.clock.steps, self.clock.seconds

    def write_summary(self, status: str, **outcome: Any) -> dict[str, Any]:
        best = self.selection.best if self.selection else None
        more: dict[str, Any] = {"stopped_by": self.stopped_by, "diagnosis": self.diagnosis.found}
        more |= {"backend": self.runtime.report(), **outcome}
        return self.summary.write(status, self.clock, best, **more)
