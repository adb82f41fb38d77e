"""Finding run folders, and reading what a report needs of each. No checkpoint is opened."""

import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rl_runner.errors import UserError
from rl_runner.run.config import RunConfig
from rl_runner.run.output.folder import RunFolder

log = logging.getLogger(__name__)

# These change neither what is learnt nor how it is scored. A preset shows in the keys that it set.
INCIDENTAL = ("seed", "out", "threads", "device", "trust", "preset", "writer", "checkpoint")
INCIDENTAL_TASK_KEYS = ("name", "vectorize", "workers", "timeout")

Keys = dict[str, str]  # by dotted key, each value as an override would spell it


@dataclass
class Run:
    path: Path
    status: str
    problem: str = ""  # why it has no score, if it has none
    title: str = ""  # the task's name
    task: Keys = field(default_factory=dict)
    setting: Keys = field(default_factory=dict)
    seed: int = 0
    command: str = ""
    score: float | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    baselines: dict[str, dict[str, float | None]] = field(default_factory=dict)

    def curves(self, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """For each column of metrics.csv that has values, rows of (step, seconds, value)."""
        import polars as pl

        try:
            text = RunFolder(self.path).metrics.read_bytes()
            table = pl.read_csv(text[: text.rfind(b"\n") + 1], infer_schema=False)  # whole lines
            found = {
                name: table.select("step", "time/seconds", name).drop_nulls().cast(pl.Float64)
                for name in columns
                if name in table
            }
        except (OSError, pl.exceptions.PolarsError):
            log.warning("%s has a damaged metrics.csv, so it has no curves.", self.path)
            return {}
        return {name: rows.to_numpy() for name, rows in found.items() if len(rows)}


def read_runs(sources: Sequence[Path]) -> list[Run]:
    """Every run in or below the folders. One that cannot be read has the status "damaged"."""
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
        job = json.loads(folder.job.read_bytes()) if folder.job.exists() else {}
        if job and not folder.summary.exists():
            status = "failed" if job["error"] else "not started"
            return Run(folder.path, status, job["error"] or "", command=job["command"])
        summary = json.loads(folder.summary.read_bytes())
        config = RunConfig.from_dict(yaml.safe_load(folder.config.read_bytes()))
        run = Run(folder.path, summary["status"], "", config.env.name, *_task_and_setting(config))
        run.seed, run.command = config.seed, summary["command"]
        if run.status != "finished":
            where = f"It is at step {summary['steps']:,} of {config.steps:,}."
            run.problem = summary.get("error") or job.get("error") or where
        elif not summary["eval"] or summary["eval"]["score"] is None:
            run.problem = "It has no score: train with eval.episodes above 0."
        else:
            result = summary["eval"]
            run.score = _figures(result, ["score"])["score"]
            run.metrics = _figures(result, ["return_mean"]) | _figures(result["metrics"])
            run.baselines = {k: _figures(own) for k, own in result.get("baselines", {}).items()}
        return run
    except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        return Run(
            folder.path, "damaged", f"Its summary.json or config.yaml is unreadable. {cause}"
        )


def _figures(values: Mapping[str, Any], names: Sequence[str] = ()) -> dict[str, float | None]:
    figures = {name: values[name] for name in names or values if not name.endswith("_stderr")}
    if not all(value is None or math.isfinite(value) for value in figures.values()):
        raise ValueError("a figure is not finite")
    return figures


def _task_and_setting(config: RunConfig) -> tuple[Keys, Keys]:
    """What is scored, and how it was trained for. Runs that differ in neither are seeds."""
    values = config.to_dict()
    env = {
        key: value for key, value in values.pop("env").items() if key not in INCIDENTAL_TASK_KEYS
    }
    means = {key: env.pop(key) for key in config.env.training_keys if key in env}
    setting = {key: value for key, value in values.items() if key not in INCIDENTAL}
    return dict(_flatten({"env": env})), dict(_flatten(setting | {"env": means}))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            spelt = json.dumps(value, separators=(",", ":"), default=str)
            yield f"{prefix}{key}", value if isinstance(value, str) else spelt
