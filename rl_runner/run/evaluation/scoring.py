"""What `rl-eval` does: a checkpoint's score on fresh episodes, and any files asked for."""

import logging
from contextlib import closing
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, cast

from rl_runner.adapters.unregistered import usable_arguments
from rl_runner.backends.machine import choose_device, using_threads
from rl_runner.errors import UserError
from rl_runner.experience.datasets import check_new_dataset
from rl_runner.interfaces import BatchedEnv
from rl_runner.run.checkpoints.trust import UNUSED_IN_PLAY, check_trust, outside_code
from rl_runner.run.checkpoints.weights import check_same_task, restore_policy
from rl_runner.run.config import DEVICES, LARGEST_SEED, RunConfig, changed
from rl_runner.run.evaluation.config import MOST_EPISODES
from rl_runner.run.evaluation.episodes import (
    SCORING_SEED,
    baseline_results,
    describe,
    evaluation_env,
    play,
    play_baseline,
)
from rl_runner.run.evaluation.look_ahead import LookingAhead
from rl_runner.run.evaluation.progress import Progress, WatchedEnv
from rl_runner.run.evaluation.recording import RecordedEnv, check_recording
from rl_runner.run.evaluation.video import check_video, film
from rl_runner.run.opponents import seat_opponent
from rl_runner.run.output.files import check_not_input, check_output, write_output
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.run.output.tables import to_csv
from rl_runner.run.paths import anchored_paths
from rl_runner.run.randomness import Stream
from rl_runner.settings import parse, setting
from rl_runner.user_code import find_maker, is_handed

log = logging.getLogger(__name__)


@dataclass
class ScoringConfig:
    """The keys of `rl-eval`."""

    checkpoint: str = setting(
        "", "The checkpoint file, or a run folder for its best one.", text=True
    )
    episodes: int = setting(100, "The number of episodes to play.", low=1, high=MOST_EPISODES)
    seed: int = setting(
        SCORING_SEED, "The seed decides which episodes are played.", low=0, high=LARGEST_SEED
    )
    deterministic: bool | None = setting(
        None, "Take the likeliest action, or sample if false. Null keeps the run's choice."
    )
    max_steps: int | None = setting(
        None,
        "Cut an episode here if the task has no time limit. Null keeps the run's limit.",
        low=1,
    )
    baselines: bool = setting(True, "Also play the task's non-learning policies.")
    look_ahead: bool = setting(
        False, "In Trictrac, discrete SAC looks one roll ahead over its learnt values."
    )
    csv: str | None = setting(None, "Write a row for each episode to this .csv file.", text=True)
    video: str | None = setting(None, "Film one episode into this .gif or .mp4 file.", text=True)
    record: str | None = setting(
        None,
        "Write the episodes to a new Minari dataset with this id, as in hover-v0.",
        text=True,
    )
    record_baseline: str | None = setting(
        None, "Record this baseline of the task, in place of the checkpoint's policy."
    )
    format: str = setting(
        "table", "Print the result as a table or as JSON.", choices=("table", "json")
    )
    device: str = setting(
        "auto", "The policy runs on this device. `auto` is CUDA if there is a GPU.", choices=DEVICES
    )
    threads: int | None = setting(
        None,
        "The number of CPU threads. Null is one for each core that this job may use.",
        low=1,
        high=1024,
    )
    trust: bool = setting(False, "Let the checkpoint's config import the modules that it names.")
    env: dict[str, Any] = setting({}, "Change any key of the task, as in env.wind_scale=15.")


@anchored_paths()
def score_checkpoint(request: ScoringConfig, progress: Progress | None = None) -> dict[str, Any]:
    """Evaluate a checkpoint on its own task, with the request's changes."""
    if not request.checkpoint:
        raise UserError("Name what to evaluate: checkpoint=RUN_FOLDER_OR_FILE.")
    if request.csv:
        check_output("csv", Path(request.csv), ".csv")
    if request.video:
        check_video(Path(request.video))
    if request.record:
        check_new_dataset(request.record)
    elif request.record_baseline:
        raise UserError("record_baseline needs a dataset to write. Add record=NAME-v0.")
    device = choose_device(request.device)
    path, checkpoint = open_checkpoint(request.checkpoint, prefer="best")
    config = config_for(request, path, checkpoint.config)
    for key, output in {"csv": request.csv, "video": request.video}.items():
        if output:
            check_not_input(key, Path(output), checkpoint.config)
            check_not_input(key, Path(output), {"env": request.env, "checkpoint": str(path)})
    asked = {name: getattr(request, name) for name in ("episodes", "deterministic", "max_steps")}
    settings = replace(config.eval, **{k: value for k, value in asked.items() if value is not None})
    policy = plain = restore_policy(config, checkpoint, path).to(device)
    if request.look_ahead:
        if request.deterministic is False:
            raise UserError(
                "look_ahead=true takes the best play, so leave out deterministic=false."
            )
        # A trace cannot hold the game's rules, which are compiled apart.
        policy, settings = (
            LookingAhead(plain, config),
            replace(settings, fused=False, deterministic=True),
        )
    with (
        using_threads(request.threads),
        closing(evaluation_env(config.env, settings, device)) as env,
    ):
        for note in (*env.notes, *env.objections):
            log.warning("%s", note)
        check_same_task(checkpoint, env.spec, path)
        seat_opponent(env, plain, request.trust)
        if request.record:
            check_recording(env, request.record_baseline)
        if request.video:
            film(policy, config.env, settings, request.seed, Path(request.video), request.trust)
        recorded = RecordedEnv(env)
        if request.record_baseline:
            rule = env.baselines()[request.record_baseline]
            play_baseline(rule, cast(BatchedEnv, recorded), settings, request.seed)
        if progress:
            players = 1 + request.baselines * len(env.baselines())
            env = cast(BatchedEnv, WatchedEnv(env, settings.episodes, players, progress))
        played = env
        if request.record and not request.record_baseline:
            played = cast(BatchedEnv, recorded := RecordedEnv(env))
        episodes = play(policy, played, settings, request.seed, Stream.SCORING)
        if request.csv:
            columns = env.tabulate(episodes)
            write_output(
                Path(request.csv), to_csv(list(columns), zip(*columns.values(), strict=True))
            )
        result = describe(env, episodes, settings, request.seed)
        if request.record:
            player = request.record_baseline or config.algo.kind
            result["dataset"] = str(recorded.write(request.record, player))
        return result | (baseline_results(env, settings, request.seed) if request.baselines else {})


def config_for(request: ScoringConfig, path: Path, stored: dict[str, Any]) -> RunConfig:
    """Lay the request's changes over a stored config, once its code may be run."""
    # The number of envs joins last, because a whole config checks it against the training batch.
    changes = {key: value for key, value in request.env.items() if key != "num_envs"}
    if is_handed(changes.get("id")):
        stored = stored | {"env": _kept_keys(stored["env"], changes)}
    values = changed(stored, {"env": changes})
    own = outside_code({"env": {"kind": values["env"].get("kind")} | changes})
    check_trust(path, values, request.trust, unused=UNUSED_IN_PLAY, own=own)
    config = RunConfig.from_dict(values, trusted=True)
    config.env.forget_files(changes)
    if "num_envs" in request.env:
        task = {key.name: getattr(config.env, key.name) for key in fields(config.env)} | {
            "num_envs": request.env["num_envs"]
        }
        config.env = parse(type(config.env), task, "env")
    return config


def _kept_keys(stored: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of a stored task that still apply when `env=` takes its place."""
    maker = find_maker(changes["id"])
    if stored.get("kind") != changes.get("kind"):
        return {"name": changes.get("kind"), "num_envs": stored["num_envs"]}
    return stored | {"kwargs": usable_arguments(maker, stored["kwargs"])}
