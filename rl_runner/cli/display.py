"""What the terminal shows: a live display, or plain lines when the output is no terminal."""

import logging
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

from hydra.core.utils import env_override
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table

from rl_runner.backends import ranks
from rl_runner.cli.exits import shell_command
from rl_runner.errors import Interrupted
from rl_runner.run.checkpoints.trust import outside_code
from rl_runner.run.output.logs import Row
from rl_runner.run.plan import Plan
from rl_runner.run.training import run_training

T = TypeVar("T")

# These have a place of their own on the display, or serve only the diagnosis.
UNSHOWN = (
    "episodes",
    "invalid_steps",
    "spikes",
    "reward_min",
    "reward_max",
    "observation_std",
    "at_bounds",
)
SECONDS_BETWEEN_LINES = 5.0


def train_with_display(plan: Plan, label: str = "") -> dict[str, Any]:
    """Train, then print the score and the command to run next.

    A run that shares the terminal has a `label`, which starts each of its lines of progress.
    """
    trust = plan.config.trust or bool(outside_code(plan.config.to_dict()))
    display = LiveDisplay() if _console().is_terminal and not label else PlainDisplay(label)
    try:
        with showing_warnings(), env_override(plan.environment):
            summary = run_training(plan, display)
    except Interrupted as stop:
        print(f"{stop} To continue:\n{shell_command('rl-train', 'resume', stop.folder, trust)}")
        raise

    if summary["status"] == "paused":
        score = _number(summary["selection_score"])
        print(f"{label}Paused at step {summary['steps']:,}, with a score of {score}.", flush=True)
        return summary
    line = "Finished {steps:,} steps in {seconds:,.1f} s"
    if summary["training_seconds"]:  # One iteration alone cannot be told apart from start-up.
        line += (
            ": {startup_seconds:,.1f} s of start-up, {training_seconds:,.1f} s of training at "
            "{steps_per_second:,.0f} steps/s, and the rest evaluating and saving"
        )
    print(f"{line.format_map(summary)}.")
    if summary["stopped_by"]:
        print(f"It was stopped by {summary['stopped_by']}.")
    if result := summary["eval"]:
        metrics = {
            "score": result["score"],
            "return_std": result["return_std"],
            **result["metrics"],
        }
        episodes = f"{result['episodes']} fresh episodes{_actions(result)}"
        print(f"Best checkpoint, on {episodes}: {_in_a_line(metrics)}")
    print(shell_command("rl-eval", "checkpoint", plan.folder.path, trust), flush=True)
    return summary


def counted(items: Sequence[T], action: str) -> Iterator[T]:
    """Yield the items, and print how far the caller has come every few seconds."""
    printed = time.monotonic()
    for index, item in enumerate(items):
        if time.monotonic() - printed > SECONDS_BETWEEN_LINES or (index == 0 and len(items) > 20):
            printed = time.monotonic()
            print(f"{action} {index + 1:,} of {len(items):,}.", flush=True)
        yield item


class PlainDisplay:
    """Prints a line of progress every few seconds, and one for each wait."""

    def __init__(self, label: str = "") -> None:
        self.label = label
        self.latest: dict[str, float] = {}
        self.total = self.first_step = self.invalid_steps = self.spikes = 0
        self.began = self.printed = 0.0
        self.phase = self.actions = self.heading = ""

    def begin(self, plan: Plan) -> None:
        config, self.total = plan.config, plan.config.steps
        self.actions = "deterministic" if config.eval.deterministic else "sampled"
        self.heading = f"{plan.heading} | " if plan.heading else ""
        among = f", in {ranks.count()} ranks" if ranks.count() > 1 else ""
        print(
            f"{self.heading}Training algo={config.algo.kind} network={config.network.kind} "
            f"env={config.env.name} for {config.steps:,} steps in {plan.folder.path}{among}",
            flush=True,
        )

    def waiting(self, what: str) -> None:
        print(f"{self.label}{self.heading}{what}...", flush=True)
        self.printed = 0.0  # The next row ends the wait, so it is shown at once.

    def write(self, step: int, row: Row, phase: str) -> None:
        if phase != self.phase:
            self.phase, self.printed, self.latest = phase, 0.0, {}
        self.latest |= row
        self.invalid_steps += int(row.get("rollout/invalid_steps", 0))
        self.spikes += int(row.get("rollout/spikes", 0))
        if not self.began:  # The first iteration's time is mostly start-up.
            self.began, self.first_step = time.monotonic(), step
        self.show(step, evaluated="eval/return_mean" in row)

    def show(self, step: int, evaluated: bool) -> None:
        if evaluated or time.monotonic() - self.printed > SECONDS_BETWEEN_LINES:
            self.printed = time.monotonic()
            metrics = self.training()
            if evaluated:
                metrics[f"eval_score ({self.actions})"] = self.latest.get("eval/score")
            parts = self.status(step), self.details(), _in_a_line(metrics)
            print(self.label + " | ".join(filter(None, parts)), flush=True)

    def status(self, step: int) -> str:
        text = f"step {step:,}/{self.total:,} | {self.latest['time/steps_per_second']:,.0f} steps/s"
        text = self.heading + (f"{self.phase} | {text}" if self.phase else text)
        if step == self.first_step:
            return text
        pace = (time.monotonic() - self.began) / (step - self.first_step)
        return f"{text} | {timedelta(seconds=round(pace * max(self.total - step, 0)))} left"

    def details(self) -> str:
        """Say where the last iteration's time went, and how many steps were invalid so far."""
        parts = [
            f"{name} {_duration(self.latest[key])}"
            for name in ("collect", "update")
            if (key := f"time/{name}_seconds") in self.latest
        ]
        if self.invalid_steps:
            parts.append(f"{self.invalid_steps:,} invalid steps (NaN or inf) skipped")
        if self.spikes:
            parts.append(f"{self.spikes:,} spikes clipped")
        return ", ".join(parts)

    def training(self) -> dict[str, float | None]:
        """Return the rollout's metrics, or only the return in a phase such as a teacher's."""
        own = {name: v for name, v in self.section(self.phase).items() if name == "return_mean"}
        rollout = self.section("rollout").items()
        return own or {name: v for name, v in rollout if not name.endswith(UNSHOWN)}

    def section(self, name: str) -> dict[str, float | None]:
        keys = [key for key in self.latest if key.startswith(f"{name}/")]
        return {key.removeprefix(f"{name}/"): self.latest[key] for key in keys}

    def close(self) -> None:
        pass


class LiveDisplay(PlainDisplay):
    """Redraws a progress bar and a table of metrics in place."""

    def __init__(self) -> None:
        super().__init__()
        self.bar = Progress(BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}"))
        self.task = self.bar.add_task("", total=None)
        self.progress: list[RenderableType] = []
        self.live = Live(console=_console(), auto_refresh=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process draws on that process's own terminal."""
        return LiveDisplay, ()

    def waiting(self, what: str) -> None:
        self.draw(f"{what}...")
        self.printed = 0.0

    def show(self, step: int, evaluated: bool) -> None:
        if not evaluated and time.monotonic() - self.printed < 0.25:
            return
        self.printed = time.monotonic()
        self.bar.update(self.task, total=self.total, completed=step, description=self.status(step))
        training, evaluation = self.training(), self.section("eval")
        table = _table("", "training", f"evaluation ({self.actions})")
        for name in training | evaluation:
            table.add_row(name, _number(training.get(name)), _number(evaluation.get(name)))
        self.progress = [self.bar, self.details(), table]
        self.draw()

    def draw(self, *below: str) -> None:
        self.live.start()
        self.live.update(Group(*self.progress, *below), refresh=True)

    def close(self) -> None:
        self.live.update(Group(*self.progress))
        self.live.stop()


def print_evaluation(result: Mapping[str, Any]) -> None:
    baselines = result.get("baselines", {})
    names = ("score", "return_mean", "return_std", "length_mean")
    columns = [{name: result[name] for name in names} | result["metrics"], *baselines.values()]
    title = f"{result['episodes']} episodes{_actions(result)}, seed {result['seed']}"
    table = _table(title, "policy", *baselines)
    for name in columns[0]:
        if not name.endswith("_stderr"):
            table.add_row(name, *(_with_error(metrics, name) for metrics in columns))
    print_table(table)
    if "dataset" in result:
        print(f"The dataset is in {result['dataset']}.")


def print_table(table: Table) -> None:
    """Print at full width, since squeezing would cut names and numbers short."""
    _console(width=10_000).print(table)


@contextmanager
def showing_warnings() -> Iterator[None]:
    logger = logging.getLogger("rl_runner")
    before = logger.handlers, logger.propagate
    others = [handler for handler in logger.handlers if not isinstance(handler, _WarningPrinter)]
    logger.handlers = [*others, _WarningPrinter(logging.WARNING)]
    logger.propagate = False  # Hydra gives the root logger a handler during sweeps.
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before


class _WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The stream is looked up each time, because the live display replaces it.
        print(f"note: {record.getMessage()}", file=sys.stderr)


def _actions(result: Mapping[str, Any]) -> str:
    """Say how an evaluation chose its actions, if its result records that."""
    words = {True: " with deterministic actions", False: " with sampled actions", None: ""}
    return words[result.get("deterministic")]


def _console(width: int | None = None) -> Console:
    """Markup is off, so that names from configs are shown as they are."""
    return Console(markup=False, highlight=False, emoji=False, width=width)


def _table(label: str, *columns: str) -> Table:
    table = Table(label, box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, justify="right")
    return table


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"


def _duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def _with_error(metrics: Mapping[str, Any], name: str) -> str:
    error = metrics.get(f"{name}_stderr")
    return _number(metrics.get(name)) + ("" if error is None else f" ± {error:.2g}")


def _in_a_line(metrics: Mapping[str, float | None]) -> str:
    shown = {name: value for name, value in metrics.items() if not name.endswith("_stderr")}
    return ", ".join(f"{name} {_number(value)}" for name, value in shown.items())
