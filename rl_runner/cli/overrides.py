"""Reading KEY=VALUE arguments in Hydra's grammar."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rl_runner.errors import UserError
from rl_runner.run.config import SCHEMAS, RunConfig
from rl_runner.settings import marked


def read_overrides(
    arguments: Sequence[str], sweeping: bool = False, schema: type = RunConfig
) -> list[Override]:
    """Parse the arguments of the command whose keys `schema` declares."""
    parser, overrides = OverridesParser.create(), []
    for argument in arguments:
        try:
            override = parser.parse_overrides([_quote_path(argument, sweeping, schema)])[0]
        except (HydraException, RecursionError):
            raise UserError(
                f"Cannot read {argument!r}. Write KEY=VALUE, with no space around the sign, and "
                "put a value that has special characters in inner quotes: \"KEY='VALUE'\"."
            ) from None
        if override.is_sweep_override() and not sweeping:
            raise UserError(
                f"{argument} names several values. For a list, use square brackets; "
                "to train with each in turn, use rl-train --multirun."
            )
        overrides.append(override)
    return overrides


def last_of_each(overrides: Sequence[Override]) -> list[Override]:
    return list({(o.key_or_group, o.package): o for o in overrides}.values())


def as_nested(overrides: Sequence[Override]) -> dict[str, Any]:
    """Turn a.b=1 into {"a": {"b": 1}}, for changes to a config that is stored, not composed."""
    nested: dict[str, Any] = {}
    for override in overrides:
        if override.is_delete():
            raise UserError(f"{override.input_line}: a stored key can be changed, but not removed.")
        *sections, key = override.key_or_group.split(".")
        section = nested
        for name in sections:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise UserError(f"{override.input_line}: {name} is also given a value of its own.")
        section[key] = override.value()
    return nested


def text_override(key: str, value: object) -> str:
    return f"{key}={QuotedString(str(value), Quote.single).with_quotes()}"


def _quote_path(argument: str, sweeping: bool, schema: type) -> str:
    """A path is text, even if it looks like a number or holds signs that the grammar reserves."""
    key, _, value = argument.partition("=")
    as_typed = value == "null" or re.match("['\"]", value) or (sweeping and "," in value)
    if key not in _text_keys(schema) or as_typed:
        return argument
    return text_override(key, value)


@cache
def _text_keys(schema: type) -> set[str]:
    """Overrides are read before any choice is known, so the keys of every choice count."""
    keys = marked(schema, "text") | {"resume", "hydra.sweep.dir"}
    for group, kinds in SCHEMAS.items():
        keys |= {f"{group}.{name}" for kind in kinds.values() for name in marked(kind, "text")}
    return keys
