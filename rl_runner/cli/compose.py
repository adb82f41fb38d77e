"""From Hydra overrides to a checked `RunConfig`.

Hydra is given each schema with its values missing, so whatever it composes is something that a
YAML file or the command line really said. The preset fills the gaps, and then the defaults.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING as NO_DEFAULT
from dataclasses import asdict, fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl_runner.cli.interpolation import check_interpolations, resolved
from rl_runner.cli.loader import Loader
from rl_runner.cli.locations import GROUPS
from rl_runner.cli.presets import encoder_settings, preset_settings, tuned_task
from rl_runner.errors import UserError, missing_extra, suggest
from rl_runner.interfaces import TaskConfig
from rl_runner.run.config import SCHEMAS, RunConfig, changed
from rl_runner.run.output.folder import new_folder_name
from rl_runner.search.settings import SearchConfig

PLUGIN_EXTRAS = {
    "hydra/launcher=joblib": "joblib",
    "hydra/launcher=submitit_slurm": "slurm",
    "hydra/launcher=submitit_local": "slurm",
}


def new_loader(config_dir: str | None) -> Loader:
    """Register our schemas with Hydra, and return a loader for one command."""
    version.setbase("1.3")
    setup_globals()
    store = ConfigStore.instance()
    store.store("run", _blank(_defaults(RunConfig)), group="schema", package="_global_")
    for group, kinds in SCHEMAS.items():
        for kind, schema in kinds.items():
            store.store(kind, _blank(_defaults(schema)) | {"kind": kind}, group=f"schema/{group}")
    store.store("search", _defaults(SearchConfig), group="schema")
    OmegaConf.register_new_resolver("sweep_folder", _sweep_folder, replace=True, use_cache=True)
    return Loader(config_dir)


def compose(
    loader: Loader, overrides: Sequence[Override], mode: RunMode = RunMode.RUN
) -> DictConfig:
    """Compose conf/train.yaml, with Hydra's own section."""
    # Every key is let in, because our own check knows the nearest one to an unknown key.
    arguments = [forced(override) for override in overrides]
    with config_mistakes():
        composed = loader.load_configuration("train", arguments, mode, from_shell=False)
        if any("${" in argument for argument in arguments):
            check_interpolations(OmegaConf.to_container(composed))
    return composed


def complete(loader: Loader, composed: DictConfig, hydra: DictConfig) -> dict[str, Any]:
    """Fill in what was left unsaid, and resolve interpolations. `RunConfig` checks the result."""
    with config_mistakes():
        said = said_in(composed)
        keys = ("preset", "algo.kind", "env.name", "env.kind", "network._target_", "network.kind")
        preset, algo, task, task_kind, own_core, network = (
            OmegaConf.select(composed, key) for key in keys
        )
        task_id = OmegaConf.select(composed, "env.id")
        tasks = [*tuned_task(task, task_kind, task_id), str(task)]
        network, on_gpu = "custom" if own_core else network, _steps_on_gpu(composed)
        schema: Any = SCHEMAS["env"].get(task_kind, TaskConfig) if task_id else TaskConfig
        own = partial(schema.own_preset, str(task_id))
        tuned = preset_settings(loader.folders, str(preset), str(algo), tasks, network, on_gpu, own)
        tuned["encoder"] = encoder_settings(tuned.get("encoder"), said.get("encoder"))
        # An algorithm's file may ask something of one kind of task, and of no other.
        by_task = said["algo"].pop("by_task", {}) if isinstance(said.get("algo"), dict) else {}
        if not isinstance(by_task, dict) or not isinstance(by_task.get(task_kind, {}), dict):
            raise UserError("algo.by_task must hold a section of env keys for each kind of task.")
        chosen = changed(changed(tuned, {"env": by_task.get(task_kind, {})}), said)
        sections = [name for name, section in chosen.items() if isinstance(section, dict)]

        defaults = _defaults(RunConfig)
        if OmegaConf.to_container(hydra.run) != {"dir": "."}:
            defaults["out"] = "${hydra.run.dir}"
        for group, kinds in SCHEMAS.items():
            schema = kinds.get(chosen[group].get("kind")) if group in sections else None
            defaults[group] = _defaults(schema) if schema else {}
        if "algo" in sections and "_target_" in chosen["algo"]:
            defaults["algo"] = {}  # Its class has its own defaults, whatever kind it gives.
        return resolved(changed(defaults, chosen), hydra)


def said_in(composed: DictConfig) -> dict[str, Any]:
    """Return what the YAML files and the command line set, without the schemas' blanks."""

    def filled(section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        return {key: filled(value) for key, value in section.items() if value != MISSING}

    return filled(OmegaConf.to_container(composed) | {"hydra": MISSING})  # type: ignore[operator]


@contextmanager
def config_mistakes() -> Iterator[None]:
    """Turn whatever Hydra and OmegaConf raise over a bad config into one message."""
    try:
        yield
    except UserError:
        raise
    except MissingConfigException as error:
        raise _unknown_choice(error) from None
    except RecursionError:
        raise UserError("The config refers to itself, or is nested too deeply.") from None
    except KeyError as error:
        raise UserError(f"The config names {error}, which is not set.") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, TypeError) as error:
        raise UserError(_one_line(error) or _one_line(error.__cause__)) from None


def forced(override: Override) -> str:
    """Spell an override of a value so that Hydra takes it whether or not the key exists."""
    argument, key = str(override.input_line), override.key_or_group
    as_typed = key in GROUPS or key.startswith("hydra") or argument.startswith(("+", "~"))
    return argument if as_typed or "/" in key or override.package else f"++{argument}"


def _steps_on_gpu(composed: DictConfig) -> bool:
    """Whether a task that is able to step on a GPU may do so in this run.

    algo.fused plays no part, since turning it off must not change what is trained.
    """
    device, vectorize = (OmegaConf.select(composed, key) for key in ("device", "env.vectorize"))
    return device != "cpu" and vectorize in (None, "native") and torch.cuda.is_available()


def _sweep_folder(out: str | None) -> str:
    return str(Path(out).expanduser() if out else new_folder_name("sweep"))


def _defaults(schema: Any) -> dict[str, Any]:
    values = {
        entry.name: entry.default_factory()
        for entry in fields(schema)
        if entry.default_factory is not NO_DEFAULT
    }
    return {k: asdict(v) if is_dataclass(v) else v for k, v in values.items()}  # type: ignore[arg-type]


def _blank(values: dict[str, Any]) -> dict[str, Any]:
    return {k: _blank(v) if isinstance(v, dict) else MISSING for k, v in values.items()}


def _unknown_choice(error: MissingConfigException) -> UserError:
    group, _, choice = str(error.missing_cfg_file).rpartition("/")
    if extra := PLUGIN_EXTRAS.get(f"{group}={choice}"):
        return missing_extra(f"{group}={choice}", extra)
    if not error.options:
        return UserError(f"There is no config file {error.missing_cfg_file}.yaml.")
    return UserError(
        f"Unknown choice {group}={choice}.{suggest(choice, error.options)} "
        f"The choices are {', '.join(error.options)}."
    )


def _one_line(error: BaseException | None) -> str:
    """Hydra and OmegaConf follow their message with lines about their own internals."""
    lines = [line.strip() for line in str(error).splitlines()]
    return " ".join(
        line for line in lines if not line.startswith(("object_type", "reference_type"))
    )
