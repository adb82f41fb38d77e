"""What `rl-eval` does: a checkpoint's score on fresh episodes, and any files asked for."""

import logging
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rl_runner.backends.machine import choose_device, using_threads
from rl_runner.errors import UserError
from rl_runner.run.checkpoints.trust import check_trust
from rl_runner.run.checkpoints.weights import check_same_task, restore_policy
from rl_runner.run.config import DEVICES, LARGEST_SEED, RunConfig, changed
from rl_runner.run.evaluation.episodes import (
    SCORING_SEED,
    baseline_results,
    describe,
    evaluation_env,
    play,
)
from rl_runner.run.evaluation.video import check_video, film
from rl_runner.run.opponents import seat_opponent
from rl_runner.run.output.files import check_output, write_output
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.run.output.tables import to_csv
from rl_runner.run.randomness import Stream
from rl_runner.settings import setting

log = logging.getLogger(__name__)


@dataclass
class ScoringConfig:
    """The keys of `rl-eval`."""

    checkpoint: str = setting("", "A run folder, for its best checkpoint, or a file.")
    episodes: int = setting(100, "Episodes to play.", low=1)
    seed: int = setting(SCORING_SEED, "Decides the episodes.", low=0, high=LARGEST_SEED)
    deterministic: bool | None = setting(None, "Null is the run's eval.deterministic.")
    max_steps: int | None = setting(None, "Null is the run's eval.max_steps.", low=1)
    baselines: bool = setting(True, "Also play the task's non-learning policies.")
    csv: str | None = setting(None, "A file to write, with one row for each episode.")
    video: str | None = setting(None, "A .gif or .mp4 file to write, of one episode.")
    format: str = setting("table", "How to print the result.", choices=("table", "json"))
    device: str = setting("auto", "`auto` is CUDA if there is a GPU.", choices=DEVICES)
    threads: int | None = setting(None, "Null is the cores that it may use.", low=1, high=1024)
    trust: bool = setting(False, "Let the checkpoint's config import the modules that it names.")
    env: dict[str, Any] = setting({}, "Changes to the task, as in env.wind_scale=15.")


def score_checkpoint(request: ScoringConfig) -> dict[str, Any]:
    """Evaluate a checkpoint on its own task, with the request's changes."""
    if not request.checkpoint:
        raise UserError("Name what to evaluate: checkpoint=RUN_FOLDER_OR_FILE.")
    if request.csv:
        check_output("csv", Path(request.csv), ".csv")
    if request.video:
        check_video(Path(request.video))
    device = choose_device(request.device)
    path, checkpoint = open_checkpoint(request.checkpoint, prefer="best")
    check_trust(path, checkpoint.config, request.trust)
    config = RunConfig.from_dict(changed(checkpoint.config, {"env": request.env}))
    asked = {name: getattr(request, name) for name in ("episodes", "deterministic", "max_steps")}
    settings = replace(config.eval, **{k: value for k, value in asked.items() if value is not None})
    policy = restore_policy(config, checkpoint, path).to(device)
    with using_threads(request.threads), closing(evaluation_env(config.env, settings)) as env:
        check_same_task(checkpoint, env.spec, path)
        for note in env.notes:
            log.warning("%s", note)
        seat_opponent(config.env, env, policy, request.trust)
        if request.video:
            film(policy, config.env, settings, request.seed, Path(request.video), request.trust)
        episodes = play(policy, env, settings, request.seed, Stream.SCORING)
        if request.csv:
            columns = env.tabulate(episodes)
            write_output(
                Path(request.csv), to_csv(list(columns), zip(*columns.values(), strict=True))
            )
        result = describe(env, episodes, settings, request.seed)
        return result | (baseline_results(env, settings, request.seed) if request.baselines else {})
