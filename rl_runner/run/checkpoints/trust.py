"""A checkpoint's config may name code to import. Only the user may let that happen."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from rl_runner.adapters.pettingzoo_task import READY_IDS
from rl_runner.errors import UserError
from rl_runner.user_code import is_handed

# These list what is left unused, so that a key added later needs trust until it is listed.
UNUSED_IN_PLAY = ("writer", "out", "init_from", "algo.symmetry")
UNUSED_BY_POLICY = (*UNUSED_IN_PLAY, "env")

OUR_WRITERS = [f"rl_runner.run.output.trackers.{name}Writer" for name in ("Mlflow", "Wandb")]


def check_trust(
    path: Path,
    config: dict[str, Any],
    trust: bool,
    unused: Collection[str] = (),
    own: Collection[str] = (),
) -> None:
    """Refuse a config that names outside code, unless the user trusts it.

    `unused` lists the keys and sections that the caller never acts on. `own` lists the entries of
    `outside_code` that came from the user's command, and not from the file.
    """
    skipped = tuple(key + end for key in unused for end in ".=")
    named = [each for each in outside_code(config) if not (each in own or each.startswith(skipped))]
    if named and not trust:
        raise UserError(
            f"{path} names code outside rl_runner: {'; '.join(named)}. Opening it may run that "
            "code. If you trust where it came from, add trust=true."
        )


def outside_code(config: dict[str, Any]) -> list[str]:
    """List each module, `_target_`, wrapper and interpolation in a config, as KEY=VALUE."""
    named = [f"{key}={value}" for key, value in text_values(config) if _names_code(key, value)]
    env = config.get("env")
    if isinstance(env, dict) and env.get("kind") == "pettingzoo":
        env_id = env.get("id")
        named += [f"env.id={env_id}"] * (env_id not in READY_IDS and not is_handed(env_id))
    return list(dict.fromkeys(named))


def text_values(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the value of each piece of text in a config."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from text_values(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, str):
        yield key, value


def _names_code(key: str, value: str) -> bool:
    if key == "writer._target_" and value in OUR_WRITERS:
        return False
    is_import = key.endswith("_target_") or key.startswith("env.wrappers.")
    names_module = key in ("env.id", "algo.symmetry") and ":" in value and not is_handed(value)
    return is_import or names_module or "${" in value
