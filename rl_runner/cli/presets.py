"""Presets: settings by algorithm, task and network, in conf/preset/NAME/ALGO/TASK.yaml."""

from typing import Any

from omegaconf import OmegaConf

from rl_runner.cli.locations import CONF
from rl_runner.errors import UserError

OPTIONAL = ("tuned", "none")  # any other was asked for by name, so it has to exist


def preset_settings(preset: str, algo: str, task: str, network: str | None) -> Any:
    """Lay the task's file over any_task.yaml, and each one's `by_network` section over it.

    If no network was chosen, it is the files' `default_network`, or else an MLP.
    """
    files = {(p.parent.name, p.stem): p for p in (CONF / "preset" / preset).glob("*/*.yaml")}
    pairs_used = [pair for pair in ((algo, "any_task"), (algo, task)) if pair in files]
    if not pairs_used and preset not in OPTIONAL:
        pairs = ", ".join(
            f"algo={a} env={t}".removesuffix(" env=any_task") for a, t in sorted(files)
        )
        raise UserError(
            f"preset={preset} has no settings for algo={algo} env={task}, only for {pairs}. "
            "Use preset=tuned or preset=none."
        )
    loaded: list[Any] = [OmegaConf.load(files[pair]) for pair in pairs_used]
    usual = ["mlp", *(file.pop("default_network") for file in loaded if "default_network" in file)]
    network = network or usual[-1]
    layers = [{"network": {"kind": network}}]
    for settings in loaded:
        by_network = settings.pop("by_network", {})
        layers += [settings, by_network.get(network, {})]
    return OmegaConf.merge(*layers)
