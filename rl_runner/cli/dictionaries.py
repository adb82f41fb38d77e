"""Spelling a dictionary of settings as overrides, so that it means just what a command does."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Quote, QuotedString

from rl_runner.cli import shell
from rl_runner.errors import UserError

Settings = Mapping[str, Any] | Sequence[str] | str

PLAIN_TEXT = re.compile(r"(?!(null|true|false|inf|nan)$)[a-z][\w./:-]*", re.ASCII | re.IGNORECASE)


def as_arguments(settings: Settings) -> list[str]:
    """Return the KEY=VALUE arguments of a dictionary, a list or one string."""
    if isinstance(settings, str):
        return shell.split(settings)
    if not isinstance(settings, Mapping):
        if not isinstance(settings, Sequence) or not all(isinstance(s, str) for s in settings):
            raise UserError(
                f"The settings must be a dictionary or KEY=VALUE text, not {settings!r}. An "
                "environment is passed by name, as in train(settings, env=make_env)."
            )
        return list(settings)
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, Mapping) and "." not in key
        flat |= {f"{key}.{name}": v for name, v in value.items()} if is_section else {key: value}
    return [f"{key}={_spelt(key, value)}" for key, value in flat.items()]


def _spelt(key: str, value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        is_plain = PLAIN_TEXT.fullmatch(text)
        return text if is_plain else QuotedString(text, Quote.single).with_quotes()
    if isinstance(value, list | tuple):
        return f"[{','.join(_spelt(key, item) for item in value)}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{name}:{_spelt(key, v)}' for name, v in value.items())}}}"
    if key in ("env", "callback"):
        raise UserError(f"Pass this {key} beside the settings, as in train(settings, {key}=...).")
    raise UserError(
        f"{key} holds an object of the type {type(value).__name__}. Settings are stored, so "
        "they must be numbers, text, lists or dictionaries. To use any other object, pass a "
        "function that makes the task with it, as in train(settings, env=lambda: MyTask(table))."
    )
