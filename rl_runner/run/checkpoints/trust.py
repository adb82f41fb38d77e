"""A checkpoint's config may name code to import. Only the user may let that happen."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rl_runner.envs.adapters.pettingzoo_task import READY_IDS
from rl_runner.errors import UserError


def check_trust(path: Path, config: dict[str, Any], trust: bool) -> None:
    if not trust and (named := outside_code(config)):
        raise UserError(
            f"{path} names code outside rl_runner: {'; '.join(named)}. Opening it may run that "
            "code. If you trust where it came from, add trust=true."
        )


def outside_code(config: dict[str, Any]) -> list[str]:
    """Each module, `_target_`, wrapper and interpolation in a config, as KEY=VALUE."""
    named, env = list(_search(config, "")), config.get("env")
    if isinstance(env, dict) and env.get("kind") == "pettingzoo" and env.get("id") not in READY_IDS:
        named.append(f"env.id={env.get('id')}")
    return list(dict.fromkeys(named))


def _search(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _search(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, str):
        is_import = key.endswith("_target_") or key.startswith("env.wrappers.")
        if is_import or "${" in value or (key == "env.id" and ":" in value):
            yield f"{key}={value}"
