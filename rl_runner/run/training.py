"""The one training loop. It never asks which algorithm or task it holds."""

import json
import logging
import math
import time
import traceback
from collections import deque
from contextlib import ExitStack, closing, suppress
from typing import Any, Protocol

from rl_runner.backends import machine, ranks
from rl_runner.errors import RunError, UserError
from rl_runner.interfaces import Iteration, State
from rl_runner.run import followers
from rl_runner.run.callback import Callback, RunView, call_back
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.checkpoints.rank_states import stored_ranks
from rl_runner.run.checkpoints.replay_files import read_replay
from rl_runner.run.checkpoints.weights import check_same_task
from rl_runner.run.clock import Clock
from rl_runner.run.custom import Target
from rl_runner.run.evaluation.episodes import task_metrics
from rl_runner.run.evaluation.schedule import evaluation_interval
from rl_runner.run.evaluation.selection import Selection
from rl_runner.run.evaluation.video import EvaluationVideos, prepare_drawing
from rl_runner.run.learner import Learner
from rl_runner.run.output.episodes_csv import EpisodeLog
from rl_runner.run.output.logs import Row, TensorBoardWriter, Writer, logging_to
from rl_runner.run.output.metrics_csv import CsvWriter
from rl_runner.run.output.trackers import Tracker
from rl_runner.run.paths import anchored_paths
from rl_runner.run.plan import Plan
from rl_runner.run.signals import StopRequest

log = logging.getLogger(__name__)

LONGEST_UNSAVED_SECONDS = 300  # This applies when checkpoint.every is null.
RECENT_EPISODES = 100


class Display(Protocol):
    def begin(self, plan: Plan) -> None: ...

    def write(self, step: int, row: Row, label: str) -> None: ...


@anchored_paths()
def run_training(
    plan: Plan, display: Display | None = None, callback: Callback | None = None
) -> dict[str, Any]:
    """Carry out a plan, and return its summary. A mistake is found before any file is written."""
    with ExitStack() as cleanup:
        cleanup.enter_context(machine.using_threads(plan.config.threads))
        if plan.checkpoint:
            cleanup.enter_context(plan.folder.locked())
        run = Run(plan, cleanup, display, callback)
        stop = cleanup.enter_context(StopRequest(plan.folder.path))
        if not plan.checkpoint:
            cleanup.enter_context(plan.folder.locked())
            plan.folder.check_free()  # Another process may have begun here since the plan.
        try:
            with plan.folder.room_reserved():
                run.open_folder(cleanup)
                run.train(stop)
            return run.finish()
        except KeyboardInterrupt:
            log.info("Interrupted at step %d.", run.clock.steps)
            run.write_summary("interrupted")
            raise
        except Exception as error:
            raise run.fail(error) from error


class Run:
    def __init__(
        self, plan: Plan, cleanup: ExitStack, display: Display | None, callback: Callback | None
    ) -> None:
        self.plan, self.config, self.folder = plan, plan.config, plan.folder
        self.display, self.callback = display, callback
        self.clock = Clock()
        git = machine.git_state()  # It is read first, because a task may change folder.
        if self.config.eval.video:
            prepare_drawing(f".{self.config.eval.video_format}")
        followers.init_workers(plan)
        from_step = plan.checkpoint.steps if plan.checkpoint else None
        self.learner = learner = Learner(self.config, cleanup, from_step)
        self.env, self.agent, self.runtime = learner.env, learner.agent, learner.runtime
        self.selection = None
        if self.config.eval.episodes:
            self.selection = cleanup.enter_context(
                closing(Selection(self.config, self.folder, self.agent.policy, self.env))
            )
        self.videos = None
        if self.config.eval.video:
            self.videos = EvaluationVideos(self.config, self.folder.videos, self.agent.policy)
        self.notes = [*self.env.notes, *learner.curriculum.notes]
        self.commands = [plan.command]
        self.scores: dict[str, Any] = {"eval": None, "eval_steps": None}
        if plan.checkpoint:
            self.resume(plan.checkpoint)
        self.notes += self.runtime.notes
        self.origin = {
            "command": self.commands[0],
            "resumed_with": self.commands[1:],
            "git": git,
            "versions": machine.versions(),
            "hardware": machine.hardware(self.runtime.device) | {"ranks": ranks.count()},
        }
        self.make_own_writer = _load_writer(self.config.writer)
        self.writers: list[Writer] = []
        self.episode_log: EpisodeLog | None = None
        self.recent_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.saved_steps, self.saved_seconds = -1, 0.0
        self.stopped_by: str | None = None
        self.backend: dict[str, Any] = {}

    def resume(self, checkpoint: Checkpoint) -> None:
        check_same_task(checkpoint, self.env.spec, self.folder.path)
        state = checkpoint.state
        self.commands = [*state["commands"], self.plan.command]
        self.scores |= _earlier_scores(self.folder.read_summary())
        self.notes += [f"Changing {change}." for change in self.plan.changes]
        if (before := stored_ranks(state)) != ranks.count():
            change = f"The run goes from {before} to {ranks.count()} ranks"
            self.notes.append(f"{change}, so its episodes restart. All else carries on.")
        elif not self.env.state_dict() and not self.was_paused:
            cause = "This task cannot be saved"
            self.notes.append(f"{cause}, so its episodes restart. All else carries on.")
        self.open_replay(state)
        self.clock.load_state_dict(state["clock"])
        self.learner.take_state(followers.hand_out(state))
        state.clear()

    def open_replay(self, state: State) -> None:
        try:
            read_replay(state, self.folder.checkpoints)
        except UserError:
            if self.config.checkpoint.replay:
                raise
            state["agent"]["replay"] = None
        if state["agent"].get("replay", {}) is None:
            self.notes.append(
                "The checkpoint has no replay, so this resume is not exact. The policy fills a new "
                "one, and learning goes on after algo.learning_starts steps."
            )

    @property
    def was_paused(self) -> bool:
        return self.folder.read_summary().get("status") == "paused"

    def open_folder(self, cleanup: ExitStack) -> None:
        plan, folder, steps = self.plan, self.folder, self.clock.steps
        cleanup.enter_context(logging_to(folder.log))
        self.save()  # This is first, so that whatever looks like a run can be resumed.
        folder.write_config(self.config.to_dict())
        self.write_summary("running")
        self.writers = [
            cleanup.enter_context(closing(CsvWriter(folder.metrics, steps))),
            cleanup.enter_context(closing(TensorBoardWriter(folder.tensorboard, steps))),
        ]
        if self.config.log_episodes:
            self.episode_log = EpisodeLog(folder.episodes, steps)
        if self.videos:
            self.videos.drop_after(steps)
        if self.make_own_writer:
            writer = self.make_own_writer(folder=folder.path, config=self.config.to_dict())
            self.writers.append(cleanup.enter_context(closing(writer)))
        if self.display:
            self.display.begin(plan)
        log.info("Command: %s", plan.command)
        for note in self.notes:
            log.warning("%s", note)
        if plan.checkpoint:
            log.info("Resuming from step %d.", steps)
            if self.selection:
                self.selection.rescore_best(self.agent.policy)

    def train(self, stop: StopRequest) -> None:
        if self.plan.checkpoint:
            self.check_stop_rules()
        if self.stopped_by:
            log.warning("The run has already met %s. Raise it, or set it to null.", self.stopped_by)
        while not self.is_halted and stop.signal is None:
            before, began = self.clock.steps, time.perf_counter()
            if self.runtime.awaiting_capture():  # A capture that fails ends the process.
                self.save()
            followers.order_iteration(before, stop)
            iteration = self.learner.iterate(before)
            self.check_numbers(iteration)
            self.clock.count(iteration.steps, time.perf_counter() - began)

            self.log_backend()
            row = self.describe(iteration)
            self.count_episodes(iteration)
            self.check_stop_rules()
            row |= self.evaluate_if_due(iteration, before)
            try:
                row |= self.consult_callback(row, iteration, before)
            finally:
                for writer in self.writers:
                    writer.write(self.clock.steps, row)
            if self.display:
                self.display.write(self.clock.steps, row, iteration.label)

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
            if self.episode_log:
                table = self.env.tabulate(iteration.episodes)
                self.episode_log.write(self.clock.steps, self.clock.seconds, table)

    def evaluate_if_due(self, iteration: Iteration, before: int) -> dict[str, float]:
        if not (self.selection and iteration.trains_policy):
            return {}
        if not self.is_due(evaluation_interval(self.config, self.env.spec), before):
            return {}
        result = self.selection.consider(
            self.agent.policy, self.checkpoint({"policy": self.agent.policy.state_dict()})
        )
        log.info("Step %d: %s", self.clock.steps, json.dumps(result))
        if self.videos:
            self.videos.film(self.clock.steps)
        self.check_stop_rules()
        metrics = {name: result[name] for name in ("score", "return_mean", "length_mean")}
        return _section("eval", metrics | result["metrics"])

    def consult_callback(self, row: Row, iteration: Iteration, before: int) -> Row:
        """Return the metrics that the callback adds, and those of an evaluation if it stops."""
        if self.callback is None:
            return {}
        view = RunView(self.clock.steps, dict(row), self.env, self.folder.path)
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
            results = self.selection.final_scores(self.agent, self.recent_returns)
            scored = self.selection.best or self.clock
            self.scores = results | {"eval_steps": scored.steps}
        log.info("Finished at step %d: %s", self.clock.steps, json.dumps(results))
        return self.write_summary("finished")

    def fail(self, error: Exception) -> RunError:
        """Record a fault. Nothing is saved now, so the last good checkpoint stays."""
        if isinstance(error, RunError | UserError):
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

    def is_due(self, every: int | None, before: int) -> bool:
        """Say whether the last iteration passed a multiple of `every` steps, or halted the run."""
        every = math.ceil(self.config.steps / 10) if every is None else every
        passed = every > 0 and self.clock.steps // every > before // every
        return passed or self.is_halted

    def check_numbers(self, iteration: Iteration) -> None:
        for name, value in iteration.statistics.items():
            if not math.isfinite(value):
                raise RunError(f"The {name} is {value}. Try a lower algo.learning_rate.")

    def describe(self, iteration: Iteration) -> dict[str, float]:
        timing = {
            "seconds": self.clock.seconds,
            "training_seconds": self.clock.training_seconds,
            "steps_per_second": self.clock.steps_per_second,
        }
        episodes = iteration.episodes
        played: dict[str, float | None] = {"episodes": len(episodes["return"])}
        if played["episodes"]:
            played |= {
                f"{name}_mean": float(episodes[name].mean()) for name in ("return", "length")
            }
            played |= task_metrics(self.env, episodes)
        if not iteration.trains_policy:  # The policy's curves must be its own.
            return _section("time", timing) | _section(
                iteration.label, played | iteration.statistics
            )
        learnt = _section("train", iteration.statistics)
        learnt |= _section("curriculum", self.learner.curriculum.values)
        return _section("time", timing) | _section("rollout", played) | learnt

    def checkpoint(self, state: State) -> Checkpoint:
        for name, weights in self.agent.policy.named_parameters():
            if not weights.isfinite().all():
                raise RunError(f"The weights {name} hold a NaN. Try a lower algo.learning_rate.")
        state = state | {"commands": self.commands}
        return Checkpoint(self.config.to_dict(), self.env.spec, self.clock.steps, None, state)

    def save(self) -> None:
        state = followers.collect_state(self.learner) | {"clock": self.clock.state_dict()}
        self.folder.save_last(self.checkpoint(state), self.config.checkpoint.keep)
        self.saved_steps, self.saved_seconds = self.clock.steps, self.clock.seconds

    def write_summary(self, status: str, **outcome: Any) -> dict[str, Any]:
        best = self.selection.best if self.selection else None
        summary = {
            "status": status,
            "stopped_by": self.stopped_by,
            "steps": self.clock.steps,
            "seconds": self.clock.seconds,
            "training_seconds": self.clock.training_seconds,
            "startup_seconds": self.clock.startup_seconds,
            "steps_per_second": self.clock.steps_per_second,
            "best_steps": best.steps if best else None,
            "selection_score": best.score if best else None,
            "backend": self.runtime.report(),
            **self.scores,
            **outcome,
            **self.origin,
        }
        self.folder.write_summary(summary)
        return summary


def _load_writer(writer: Target | None) -> Any:
    make: Any = writer.load("folder", "config") if writer else None
    if make and isinstance(make.func, type) and issubclass(make.func, Tracker):
        make.func.check(**make.keywords)
    return make


def _earlier_scores(summary: dict[str, Any]) -> dict[str, Any]:
    """Pick the evaluations out of a summary. They stand until the resumed run has new ones."""
    scores = {k: v for k, v in summary.items() if isinstance(v, dict) and "score" in v}
    steps = summary.get("eval_steps", summary.get("best_steps"))
    return scores | {"eval_steps": steps} if scores else {}


def _section(name: str, metrics: Any) -> dict[str, float]:
    return {
        f"{name}/{key}": value
        for key, value in metrics.items()
        if value is not None and not key.endswith("_stderr")
    }
