"""`rl-train` and `rl-eval` as Python functions."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override

from rl_runner.cli.arguments import plan_training, read_request
from rl_runner.cli.dictionaries import Settings, as_arguments
from rl_runner.cli.handed_env import ENVS, KINDS, maker_of, task_keys
from rl_runner.cli.overrides import as_nested, read_overrides
from rl_runner.errors import UserError
from rl_runner.run.callback import Callback, check_callback
from rl_runner.run.config import SCHEMAS
from rl_runner.run.evaluation.scoring import ScoringConfig, score_checkpoint
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.run.training import run_training
from rl_runner.user_code import handing, is_handed


def train(
    overrides: Settings = (),
    *,
    env: Any = None,
    callback: Callback | None = None,
    config_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Do what `rl-train` does, quietly. Return summary.json's fields, and the folder as "out".

    overrides: The settings, as a dictionary, a list of KEY=VALUE, or one string of those.
    env: The task, as an environment, or as a function or a class that makes one.
    callback: A function that is given a `RunView` after each iteration.
    """
    if callback is not None:
        check_callback(callback)
    arguments, maker = as_arguments(overrides), maker_of(env)
    arguments = _with_task(arguments, env) if maker else arguments
    plan = plan_training(arguments, os.fspath(config_dir) if config_dir else None)
    if maker and not is_handed(getattr(plan.config.env, "id", None)):
        raise UserError("This run makes its own task, so leave out env=.")
    with env_override(plan.environment), handing(maker):
        return run_training(plan, callback=callback) | {"out": str(plan.folder.path)}


def evaluate(
    checkpoint: str | Path, overrides: Settings = (), *, env: Any = None, **keys: Any
) -> dict[str, Any]:
    """Return what `rl-eval format=json` prints. Its keys come as overrides or as arguments.

    env: The task to play, in any form that `train` takes, or a mapping of task keys to change.
    """
    named = {key: os.fspath(v) if isinstance(v, Path) else v for key, v in keys.items()}
    named["checkpoint"] = os.fspath(checkpoint)
    if isinstance(env, Mapping):
        named["env"], env = dict(env), None
    request, maker = read_request(ScoringConfig, as_arguments(overrides), named), maker_of(env)
    if maker:
        request.env = _for_evaluation(env, request)
    with handing(maker):
        return score_checkpoint(request)


def _with_task(arguments: list[str], env: Any) -> list[str]:
    """Add the overrides that stand for `env`. A chosen task file still gives its other keys."""
    overrides = read_overrides(arguments)
    said: dict[str, Any] = {override.key_or_group: override.value() for override in overrides}
    if "resume" in said:
        return arguments  # The run has recorded them.
    if said.get("env") in SCHEMAS["env"].keys() - KINDS.values():
        raise UserError(
            f"env={said['env']} makes its own task, so leave it out, or leave out env=."
        )
    if "env.id" in said:
        raise UserError("env= names the task already, so leave env.id out of the settings.")
    nested = as_nested([o for o in overrides if o.key_or_group.startswith("env.kwargs")])
    keys = task_keys(env, nested.get("env", {}).get("kwargs", {}), kind=said.get("env"))
    kind = keys.pop("kind")
    return [*as_arguments({"env": keys}), *[f"env={kind}"] * ("env" not in said), *arguments]


def _for_evaluation(env: Any, request: ScoringConfig) -> dict[str, Any]:
    """Return the task keys to change, so that a checkpoint plays `env`."""
    stored = open_checkpoint(request.checkpoint, prefer="best")[1].config["env"]
    # A function may need the stored arguments, which must not be built before they are trusted.
    kind = stored["kind"] if stored.get("kwargs") and not isinstance(env, ENVS) else None
    return task_keys(env, request.env.get("kwargs", {}), kind) | request.env
