"""Hydra's config loader, changed to put a user's files first and to compose a grid quickly."""

import copy
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from rl_runner.cli.interpolation import check_interpolations
from rl_runner.cli.locations import CONF
from rl_runner.errors import UserError
from rl_runner.run.config import SCHEMAS
from rl_runner.settings import flatten
from rl_runner.yaml_files import checked_yaml

MOST_READS = 200  # Hydra reads a file about twice for each defaults list that includes it.
BUILT_IN = "built-in-"  # This prefix names our file where a user's file has taken its name.


class Loader(ConfigLoaderImpl):
    """Composes configs for one command. It reads each file once, and merges each set once."""

    def __init__(self, config_dir: str | None) -> None:
        search_path = create_config_search_path(str(CONF))
        self.config_dir, self.folders = config_dir, [CONF]  # The later folder wins.
        if config_dir:
            if not (folder := Path(config_dir).expanduser().resolve()).is_dir():
                raise UserError(f"--config-dir {config_dir} is not a folder.")
            self.folders.append(folder)
            SourcesRegistry.instance().register(UserSource)
            search_path.prepend("user", f"user://{folder}")
        super().__init__(search_path)
        self.files: dict[str, ConfigResult | None] = {}
        self.merged: dict[str, DictConfig] = {}

    def user_wrote(self, key: str) -> bool:
        """Whether one of the user's files that have been read sets this dotted key."""
        own = [file.config for file in self.files.values() if file and file.provider == "user"]
        names = (name for config in own for name in flatten(OmegaConf.to_container(config)))
        return any(f".{key}".endswith(f".{name}") for name in names)

    def _parse_overrides_and_create_caching_repo(self, *arguments: Any) -> Any:
        overrides, repository = super()._parse_overrides_and_create_caching_repo(*arguments)
        repository.cache, load, reads = self.files, repository.load_config, Counter[str]()

        def load_counted(config_path: str) -> ConfigResult | None:
            reads[config_path] += 1
            if reads[config_path] > MOST_READS:
                raise UserError(
                    f"{config_path}.yaml includes itself through defaults lists, or they include "
                    f"it more than {MOST_READS // 2} times. Take it out of one of those lists."
                )
            return load(config_path)

        repository.load_config = load_counted  # type: ignore[method-assign]
        return overrides, repository

    def _compose_config_from_defaults_list(self, defaults: Any, repo: Any) -> DictConfig:
        files = repr([(default.config_path, default.package) for default in defaults])
        if files not in self.merged:
            merged = super()._compose_config_from_defaults_list(defaults, repo)
            check_interpolations(OmegaConf.to_container(merged))
            self.merged[files] = merged
        return copy.deepcopy(self.merged[files])


class UserSource(FileConfigSource):
    """The files of --config-dir. One that has the name of one of ours is laid over ours."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def is_config(self, config_path: str) -> bool:
        is_preset = Path(config_path).parent.name == "preset" and self.is_group(config_path)
        return BUILT_IN in config_path or is_preset or super().is_config(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        if BUILT_IN in config_path:
            return FileConfigSource("main", str(CONF)).load_config(
                config_path.replace(BUILT_IN, "")
            )
        file = Path(self._normalize_file_name(config_path))
        group, name = file.parent.as_posix(), file.stem
        # A preset needs only its folder, and no file beside it.
        text = checked_yaml(self.path / file) if super().is_config(config_path) else ""
        config: Any = OmegaConf.create(text)
        header = self._get_header_dict(text)
        if group == "preset":
            header["package"] = "_global_"
        if "_target_" in config:
            # A subclass that builds on one of our files keeps its kind, and so its presets.
            if group == "algo" and not _has_base(config.get("defaults"), group):
                config.setdefault("kind", name)
        elif (CONF / file).is_file():
            config.defaults = _with_ours(config.get("defaults", []), group, name)
        elif group == "preset" and "defaults" not in config:
            config.setdefault("preset", name)
        return ConfigResult(self.provider, f"user://{self.path}", config, header)


def _has_base(defaults: Any, group: str) -> bool:
    """Whether a defaults list names a schema, or one of our files in the group."""
    items = defaults if isinstance(defaults, Iterable) else []
    names = [item for item in items if isinstance(item, str)]
    return any("schema/" in name or (CONF / group / f"{name}.yaml").is_file() for name in names)


def _with_ours(defaults: Any, group: str, name: str) -> list[Any]:
    """Make a defaults list build on our file of the same name, unless it names another base."""
    if not OmegaConf.is_list(defaults) and defaults != []:
        return defaults  # Hydra refuses it with a message of its own.
    own_names = (name, f"{name}.yaml", f"/{group}/{name}", f"/{group}/{name}@_here_")
    items = [item for item in defaults if item not in own_names]
    if len(items) == len(defaults) and _has_base(items, group):
        return items
    ours = f"{BUILT_IN}{name}{f'@_global_.{group}' * (group in SCHEMAS)}"
    return [ours, *items] if items else [ours, "_self_"]
