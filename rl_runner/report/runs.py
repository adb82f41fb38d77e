"""Finding run folders, and reading what a report needs of each. No checkpoint is opened."""

import json
import logging
import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rl_runner.errors import UserError
from rl_runner.run.checkpoints.migrations import read_config
from rl_runner.run.config import RunConfig
from rl_runner.run.output.atomic import latest
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.output.metrics_csv import read_metrics
from rl_runner.settings import flatten, marked

log = logging.getLogger(__name__)

Keys = dict[str, str]  # It maps dotted keys to values, spelt as in an override.


@dataclass
class Run:
    path: Path
    status: str
    problem: str = ""  # This says why the run has no score, if it has none.
    title: str = ""  # This is the task's name.
    task: Keys = field(default_factory=dict)
    setting: Keys = field(default_factory=dict)
    typed: Keys = field(default_factory=dict)  # These are the overrides that its commands gave.
    seed: int = 0
    command: str = ""
    deterministic: bool = True
    score: float | None = None
    is_best_last: bool = False  # Its best checkpoint is also its last.
    fallen_score: float | None = None  # This is its last checkpoint's, if far below its best's.
    pruned_score: float | None = None  # This is its selection score, if a search dropped it.
    metrics: dict[str, float | None] = field(default_factory=dict)
    baselines: dict[str, dict[str, float | None]] = field(default_factory=dict)

    @cached_property
    def logged(self) -> dict[str, np.ndarray]:
        """For each column of metrics.csv, it holds rows of (step, seconds of training, value)."""
        try:
            rows = read_metrics(RunFolder(self.path).metrics)
        except OSError:
            rows = []
        if not (rows := [row for row in rows if row.get("time/steps_per_second")]):
            log.warning("%s has no readable rows in metrics.csv, so it has no curves.", self.path)
            return {}
        points = defaultdict(list)
        for row in rows:  # Where a log lacks that time, the average speed stands in.
            estimate = row["step"] / rows[-1]["time/steps_per_second"]
            for name, value in row.items():
                points[name].append(
                    (row["step"], row.get("time/training_seconds", estimate), value)
                )
        return {name: np.array(own) for name, own in points.items()}

    @property
    def last_score(self) -> float | None:
        """The last checkpoint's score, from the evaluation that ended the training."""
        if self.is_best_last:
            return self.score
        if self.fallen_score is not None:
            return self.fallen_score
        return float(self.logged["eval/score"][-1, 2]) if "eval/score" in self.logged else None


def read_runs(sources: Sequence[Path]) -> list[Run]:
    """Read every run in or below the folders. An unreadable one has the status "damaged"."""
    folders: dict[Path, Path] = {}
    for source in sources:
        if not source.is_dir():
            raise UserError(f"There is no folder at {source}. Name run or sweep folders.")
        found = {folder.resolve(): folder for folder in _folders(source)}
        if not found:
            raise UserError(f"{source} holds no runs. Name a folder that rl-train has written.")
        folders = found | folders
    return [_read(RunFolder(path)) for path in sorted(folders.values(), key=_in_number_order)]


def _folders(path: Path) -> Iterator[Path]:
    folder = RunFolder(path)
    if any(own.exists() for own in (folder.summary, folder.checkpoints, folder.job)):
        yield path
    else:
        for child in path.glob("[!.]*/"):
            if not (child.is_symlink() and path.resolve().is_relative_to(child.resolve())):
                yield from _folders(child)


def _in_number_order(path: Path) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in path.parts]


def _read(folder: RunFolder) -> Run:
    try:
        job = json.loads(latest(folder.job).read_bytes()) if folder.job.exists() else {}
        if job and not folder.summary.exists():
            status = "failed" if job["error"] else "not started"
            return Run(folder.path, status, job["error"] or "", command=job["command"])
        summary = json.loads(latest(folder.summary).read_bytes())
        config = RunConfig.from_dict(read_config(latest(folder.config)))
        run = Run(folder.path, summary["status"], title=config.env.name)
        run.task, run.setting = _task_and_setting(config)
        run.seed, run.command = config.seed, summary["command"]
        run.typed = _typed([run.command, *summary.get("resumed_with", ())], config)
        run.deterministic = config.eval.deterministic
        if run.status == "running" and job.get("error"):
            run.status = "failed"  # It was killed before it could record that itself.
        if run.status == "pruned":
            run.pruned_score = _numbers(summary, ["selection_score"])["selection_score"]
        if run.status != "finished":
            where = f"It is at step {summary['steps']:,} of {config.steps:,}."
            run.problem = summary.get("error") or job.get("error") or where
            if earlier := summary.get("eval"):
                run.problem = f"Before it was extended, it scored {earlier['score']}. {run.problem}"
        elif not summary["eval"] or summary["eval"]["score"] is None:
            run.problem = "It has no score: train with eval.episodes above 0."
        else:
            result = summary["eval"]
            run.score = _numbers(result, ["score"])["score"]
            run.is_best_last = summary.get("best_steps") == summary["steps"]
            if last := summary.get("last_eval"):
                run.fallen_score = _numbers(last, ["score"])["score"]
            run.metrics = _numbers(result, ["return_mean"]) | _numbers(result["metrics"])
            run.baselines = {k: _numbers(own) for k, own in result.get("baselines", {}).items()}
        return run
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        return Run(
            folder.path, "damaged", f"Its summary.json or config.yaml is unreadable. {cause}"
        )


def _numbers(values: Mapping[str, Any], names: Sequence[str] = ()) -> dict[str, float | None]:
    numbers = {name: values[name] for name in names or values if not name.endswith("_stderr")}
    if not all(value is None or math.isfinite(value) for value in numbers.values()):
        raise ValueError("a metric is not finite")
    return numbers


def _task_and_setting(config: RunConfig) -> tuple[Keys, Keys]:
    """Return what is scored, and how it was trained. Runs that differ in neither are seeds."""
    values = config.to_dict()
    incidental = marked(config.env, "incidental")
    env = {key: value for key, value in values.pop("env").items() if key not in incidental}
    for_training = marked(config.env, "training_only")
    training = {key: env.pop(key) for key in list(env) if key in for_training}
    for key in marked(config.eval, "incidental"):
        del values["eval"][key]
    setting = {key: values[key] for key in values if key not in marked(config, "incidental")}
    return _spelt(flatten({"env": env})), _spelt(flatten(setting | {"env": training}))


def _typed(commands: Sequence[str], config: RunConfig) -> Keys:
    """Return each override's key and text. The algorithm and the preset always have one."""
    words = (word.lstrip("+").partition("=") for line in commands for word in shlex.split(line))
    typed = {key: value for key, sign, value in words if sign}
    return {"algo": config.algo.kind, "preset": config.preset} | typed


def _spelt(values: Mapping[str, Any]) -> Keys:
    spell = partial(json.dumps, separators=(",", ":"), default=str)
    return {key: value if isinstance(value, str) else spell(value) for key, value in values.items()}
