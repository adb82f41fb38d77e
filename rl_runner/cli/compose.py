"""From Hydra overrides to a checked `RunConfig`.

Hydra is given each schema with its values missing, so whatever it composes is something that a
YAML file or the command line really said. The preset fills the gaps, and then the defaults.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING as NO_DEFAULT
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import MISSING, DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from rl_runner.cli.locations import CONF, GROUPS
from rl_runner.cli.presets import preset_settings
from rl_runner.errors import UserError, missing_extra, suggest
from rl_runner.run.config import SCHEMAS, RunConfig
from rl_runner.run.output.folder import new_folder_name

PLUGIN_EXTRAS = {
    "hydra/launcher=joblib": "joblib",
    "hydra/launcher=submitit_slurm": "slurm",
    "hydra/launcher=submitit_local": "slurm",
    "hydra/sweeper=optuna": "optuna",
}


def compose(overrides: Sequence[Override], config_dir: str | None = None) -> DictConfig:
    """Compose conf/train.yaml, with Hydra's own section."""
    search = [_search_path(config_dir)] if config_dir else []
    # Every key is let in, because our own check knows the nearest one to an unknown key.
    arguments = search + [forced(override) for override in overrides]
    with _own_hydra():
        try:
            return hydra.compose("train", arguments, return_hydra_config=True)
        except MissingConfigException as error:
            raise _unknown_choice(error) from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise UserError(_one_line(error)) from None


def complete(composed: DictConfig) -> RunConfig:
    """Fill in what was left unsaid, resolve interpolations, and check the result."""
    said = composed.copy()
    with open_dict(said):
        hydra_run_dir = said.pop("hydra", {}).get("run", {}).get("dir", ".")
    OmegaConf.set_struct(said, False)
    try:
        defaults = _defaults(RunConfig)
        if hydra_run_dir != ".":
            defaults["out"] = hydra_run_dir
        keys = ("preset", "algo.kind", "env.name", "network._target_", "network.kind")
        preset, algo, task, own_core, network = (OmegaConf.select(said, key) for key in keys)
        network = "custom" if own_core else network
        tuned = preset_settings(str(preset), str(algo), str(task), network)
        chosen = OmegaConf.merge(tuned, _task_settings(said), said)
        for group, kinds in SCHEMAS.items():
            schema = kinds.get(OmegaConf.select(chosen, f"{group}.kind"))
            defaults[group] = _defaults(schema) if schema else {}
        merged = OmegaConf.merge(defaults, chosen)
        values: Any = OmegaConf.to_container(merged, resolve=True, throw_on_missing=True)
    except (OmegaConfBaseException, TypeError) as error:
        raise UserError(_one_line(error)) from None
    return RunConfig.from_dict(values)


def register_schemas() -> None:
    store = ConfigStore.instance()
    store.store("run", _blank(_defaults(RunConfig)), group="schema", package="_global_")
    for group, kinds in SCHEMAS.items():
        for kind, schema in kinds.items():
            store.store(kind, _blank(_defaults(schema)) | {"kind": kind}, group=f"schema/{group}")
    OmegaConf.register_new_resolver("sweep_folder", _sweep_folder, replace=True, use_cache=True)


def _task_settings(said: DictConfig) -> dict[str, Any]:
    """Take out of `said` what an algorithm's file asks of one kind of task, and of no other."""
    if not isinstance(said.get("algo"), DictConfig):
        return {}
    by_kind = said.algo.pop("by_task", {})
    return {"env": by_kind.get(str(OmegaConf.select(said, "env.kind")), {})}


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


@contextmanager
def _own_hydra() -> Iterator[None]:
    """The caller may be a Hydra application itself, so its instance is put aside meanwhile."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    register_schemas()
    try:
        with hydra.initialize_config_dir(str(CONF), job_name="rl-train", version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


def _search_path(config_dir: str) -> str:
    if not Path(config_dir).is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder.")
    url = QuotedString(f"file://{Path(config_dir).resolve()}", Quote.single)
    return f"hydra.searchpath=[{url.with_quotes()}]"


def forced(override: Override) -> str:
    """Spell an override of a value so that Hydra takes it whether or not the key exists."""
    argument, key = str(override.input_line), override.key_or_group
    as_typed = key in GROUPS or key.startswith("hydra") or argument.startswith(("+", "~"))
    return argument if as_typed or "/" in key or override.package else f"++{argument}"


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


def _one_line(error: Exception) -> str:
    """Hydra and OmegaConf follow their message with lines about their own internals."""
    lines = [line.strip() for line in str(error).splitlines()]
    return " ".join(
        line for line in lines if not line.startswith(("object_type", "reference_type"))
    )
