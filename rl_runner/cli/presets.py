"""Presets: settings by algorithm, task and network, in preset/PRESET/KIND/TASK.yaml."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rl_runner.errors import UserError
from rl_runner.run.config import changed
from rl_runner.yaml_files import checked_yaml

OPTIONAL = ("tuned", "none")  # Any other preset was asked for by name, so it has to fit.
OVER_TUNED = ("shared", "gpu")  # These change a few keys, and take the rest from `tuned`.
BUILDS_ON = {"opd": ["ppo"]}  # Its files lie over those of these algorithms.
TASKS_BY_ID = {
    "Acrobot-v1": "acrobot",
    "CartPole-v1": "cartpole",
    "LunarLander-v3": "lunarlander",
    "Pendulum-v1": "pendulum",
    "Ant-v[45]": "ant",
    "HalfCheetah-v[45]": "halfcheetah",
    "Hopper-v[45]": "hopper",
    "Humanoid-v[45]": "humanoid",
    "HumanoidStandup-v[45]": "humanoid_standup",
    "InvertedDoublePendulum-v[45]": "inverted_double_pendulum",
    "InvertedPendulum-v[45]": "inverted_pendulum",
    "Pusher-v[45]": "pusher",
    "Reacher-v[45]": "reacher",
    "Swimmer-v[45]": "swimmer",
    "Walker2d-v[45]": "walker2d",
    "MinAtar/*": "minatar",
    "MiniGrid-*": "minigrid",
    "popgym-*": "popgym",
    "mpe2.simple_spread_v4": "mpe_spread",
    "pettingzoo.classic.connect_four_v3": "connect_four",
}


def tuned_task(name: Any, kind: Any, task_id: Any) -> list[str]:
    """Return the task whose preset suits an id, if there is one and no file has named the task."""
    plain_id = str(task_id).rpartition(":")[2]
    return [
        task for ids, task in TASKS_BY_ID.items() if name == kind and fnmatchcase(plain_id, ids)
    ]


def encoder_settings(tuned: Any, said: Any) -> dict[str, Any]:
    """Return a preset's `encoder` section, unless the user chose another kind of encoder."""
    own = said if isinstance(said, dict) else {}
    settings = {"kind": "auto"} | (tuned if isinstance(tuned, dict) else {})
    is_replaced = "_target_" in own or own.get("kind", settings["kind"]) != settings["kind"]
    return {} if is_replaced else settings


def preset_settings(
    folders: Sequence[Path],
    preset: str,
    algo: str,
    tasks: Sequence[str],
    network: str | None,
    on_gpu: bool,
    own_preset: Callable[[str], dict[str, Any]] = lambda algo: {},
) -> dict[str, Any]:
    """Lay the tasks' files in turn over any_task.yaml, and each one's `by_network` over it.

    The files of a later folder lie over those of an earlier one. If no network was chosen, it is
    the files' `default_network`, or else an MLP. On a GPU, `gpu` lies over `tuned`. The settings
    that a task's own library has for it lie over ours for its kind, but under a user's files.
    """

    def files_of(*names: str) -> list[Any]:
        files = []
        for kind, folder in product(kinds, folders):
            homes = [folder / "preset" / name / kind for name in names]
            paths = [home / f"{name}.yaml" for home in homes for name in ("any_task", *tasks)]
            files += [_read(path) for path in paths if path.is_file()]
            if folder == folders[0] and "tuned" in names:
                files.append(own_preset(kind))
        return files

    kinds = [*BUILDS_ON.get(algo, ()), algo]
    tuned = ("tuned", "gpu") if on_gpu else ("tuned",)
    files = files_of(*tuned) if preset == "tuned" else files_of(preset)
    if not files and preset not in OPTIONAL:
        _refuse_misfit([folder / "preset" / preset for folder in folders], preset, algo, tasks[-1])
    if preset in OVER_TUNED:
        files = files_of(*tuned) + files
    usual = ["mlp", *(file.pop("default_network") for file in files if "default_network" in file)]
    network = network or usual[-1]
    layers: list[Any] = [{"network": {"kind": network}}]
    for settings in files:
        by_network = settings.pop("by_network", {})
        layers += [settings, by_network.get(network, {})]
    settings = reduce(changed, layers)
    if iterations := settings.pop("iterations", None):  # rsl_rl counts a run's length in these.
        settings["steps"] = iterations * settings["algo"]["n_steps"] * settings["env"]["num_envs"]
    return settings


def _read(path: Path) -> Any:
    settings: Any = OmegaConf.to_container(OmegaConf.create(checked_yaml(path)))
    by_network = settings.get("by_network", {})
    if not isinstance(by_network, dict) or not all(type(s) is dict for s in by_network.values()):
        raise UserError(f"In {path}, by_network must hold a section of settings for each network.")
    return settings


def _refuse_misfit(homes: Sequence[Path], preset: str, algo: str, task: str) -> None:
    pairs = {f"algo={p.parent.name} env={p.stem}" for home in homes for p in home.glob("*/*.yaml")}
    if not pairs and any(home.with_suffix(".yaml").is_file() for home in homes):
        return  # The preset is a single file, which Hydra has composed already.
    others = ", ".join(pair.removesuffix(" env=any_task") for pair in sorted(pairs))
    raise UserError(
        f"preset={preset} has no settings for algo={algo} env={task}"
        f"{f', only for {others}' if others else ''}. Use preset=tuned or preset=none, or write "
        f"preset/{preset}/{algo}/{task}.yaml in your --config-dir."
    )
