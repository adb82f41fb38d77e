"""From a command's KEY=VALUE arguments to a plan for training, or a request on a checkpoint."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from hydra.core.override_parser.types import Override
from hydra.core.utils import env_override

from rl_runner.cli.compose import complete, compose, config_mistakes, new_loader
from rl_runner.cli.hydra_keys import check_hydra_keys
from rl_runner.cli.interpolation import current_hydra_config
from rl_runner.cli.overrides import as_nested, read_overrides
from rl_runner.errors import UserError, suggest
from rl_runner.run.config import SCHEMAS, RunConfig, changed
from rl_runner.run.plan import Plan, plan_new_run, plan_resume
from rl_runner.settings import UnknownKeyError, parse

T = TypeVar("T")


def plan_training(arguments: Sequence[str], config_dir: str | None) -> Plan:
    overrides, command = read_overrides(arguments), train_command(arguments, config_dir)
    if any(override.key_or_group == "resume" for override in overrides):
        _refuse_groups(overrides, "A resumed run keeps its own")
        changes = as_nested(overrides)
        return plan_resume(str(changes.pop("resume")), changes, command)
    loader = new_loader(config_dir)
    composed = compose(loader, overrides)
    with config_mistakes(), current_hydra_config(composed):
        check_hydra_keys(composed.hydra, overrides, sweeping=False)
        environment = dict(composed.hydra.job.env_set)
    with env_override(environment):
        config = RunConfig.from_dict(complete(loader, composed, composed.hydra), trusted=True)
    return replace(plan_new_run(config, command), environment=environment)


def train_command(arguments: Sequence[str], config_dir: str | None) -> str:
    flags = ["--config-dir", config_dir] if config_dir else []
    return shlex.join(["rl-train", *flags, *arguments])


def read_request(schema: type[T], arguments: Sequence[str], named: dict[str, Any]) -> T:
    """Read the keys of a command that works on a checkpoint."""
    overrides = read_overrides(arguments, schema=schema)
    _refuse_groups(overrides, "A checkpoint brings its own")
    try:
        return parse(schema, changed(as_nested(overrides), named))
    except UnknownKeyError as error:
        keys = [f"{key}.KEY" if value == {} else key for key, value in vars(schema()).items()]
        hint = suggest(error.key, keys) or f" The keys are {', '.join(keys)}."
        raise UserError(f"{error}{hint}") from None


def _refuse_groups(overrides: Sequence[Override], reason: str) -> None:
    for override in overrides:
        if (group := override.key_or_group) in SCHEMAS:
            raise UserError(f"{reason} {group}, so leave out {override.input_line}.")
