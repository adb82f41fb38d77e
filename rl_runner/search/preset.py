"""Writing a search's winner as a preset, which `--config-dir` takes."""

from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import yaml

from rl_runner.report.runs import Run
from rl_runner.run.checkpoints.migrations import read_config
from rl_runner.run.config import RunConfig
from rl_runner.run.custom import Target
from rl_runner.run.output.files import write_output
from rl_runner.run.output.folder import RunFolder

PRESET = "searched"
NAMES_TASK = ("kind", "name", "id", "kwargs", "files")  # The command says these, and no preset.


def write_preset(winner: Run, folder: Path) -> Path:
    """The file holds all that differs from the schemas' defaults, so it needs no other preset."""
    values = read_config(RunFolder(winner.path).config)
    config = RunConfig.from_dict(values, trusted=True)  # This command has just trained it.
    settings: dict[str, Any] = {"steps": config.steps, "threads": config.threads}
    settings |= {name: _changes(getattr(config, name)) for name in ("algo", "env", "eval")}
    if not isinstance(config.encoder, Target):
        settings["encoder"] = {"kind": config.encoder.kind} | _changes(config.encoder)
    if not isinstance(config.network, Target):
        kind = config.network.kind
        settings["default_network"] = kind
        settings["by_network"] = {kind: {"network": _changes(config.network)}}
    path = folder / "preset" / PRESET / config.algo.kind / f"{config.env.name}.yaml"
    text = yaml.safe_dump(settings, sort_keys=False).replace("${", r"\${")
    write_output(path, f"# These are the settings that won a search.\n{text}".encode())
    return path


def _changes(section: Any) -> dict[str, Any]:
    """Return the keys that are not at their defaults. A user's own task or core has none."""
    if isinstance(section, Target):
        return {}
    changes = {}
    for name, value in asdict(section).items():
        default = section.__dataclass_fields__[name].default_factory
        usual = default() if callable(default) else section.__dataclass_fields__[name].default
        usual = asdict(usual) if is_dataclass(usual) else usual  # type: ignore[arg-type]
        if value != usual and name not in NAMES_TASK and not name.startswith("_"):
            changes[name] = value
    return changes
