"""Presets: settings by algorithm, task and network, in conf/preset/NAME/ALGO/TASK.yaml."""

from typing import Any

from omegaconf import DictConfig, OmegaConf

from rl_runner.cli.locations import CONF
from rl_runner.errors import UserError

OPTIONAL = ("tuned", "none")  # any other was asked for by name, so it has to exist


def preset_settings(preset: str, algo: str, task: str, network: str) -> Any:
    """Lay the task's file over any_task.yaml, and each one's `by_network` section over it."""
    files = {(p.parent.name, p.stem): p for p in (CONF / "preset" / preset).glob("*/*.yaml")}
    if (algo, task) not in files and preset not in OPTIONAL:
        pairs = ", ".join(f"algo={a} env={t}" for a, t in sorted(files))
        raise UserError(
            f"preset={preset} has no settings for algo={algo} env={task}, only for {pairs}. "
            "Use preset=tuned or preset=none."
        )
    layers = []
    for pair in ((algo, "any_task"), (algo, task)):
        if pair in files:
            settings = OmegaConf.load(files[pair])
            assert isinstance(settings, DictConfig)
            by_network = settings.pop("by_network", {})
            layers += [settings, by_network.get(network, {})]
    return OmegaConf.merge({}, *layers)
