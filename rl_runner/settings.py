"""Typed settings: dataclass fields with a meaning and a range, and the one parser that checks them.

The command line, a user's YAML and a checkpoint's stored config all pass through `parse`.
"""

import copy
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import Field, field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from rl_runner.errors import UserError, suggest

T = TypeVar("T")

TYPE_NAMES = {
    int: "a whole number",
    float: "a finite number",
    bool: "true or false",
    str: "text",
    list: "a list in square brackets",
    dict: "a mapping of names to values",
}


_types_of = cache(get_type_hints)  # A user's annotations may be postponed, and so be text.


class UnknownKeyError(UserError):
    def __init__(self, key: str) -> None:
        super().__init__(f"Unknown key {key}.")
        self.key = key


def setting(
    default: Any,
    meaning: str,
    *,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
    choices: tuple[str, ...] = (),
    fixed: bool = False,
    changeable: bool = False,
    incidental: bool = False,
    training_only: bool = False,
    text: bool = False,
) -> Any:
    """Declare a config key. Limits apply to each item of a list; `low` and `high` are inclusive.

    fixed: A resumed run may not change it. All keys of `env`, `network` and `encoder` are so.
    changeable: A resumed run may change it, although it is a key of one of those three groups.
    incidental: It has no bearing on a score, so runs that differ only in it are pooled as seeds.
    training_only: It is a key of `env` that affects training, but not what a score means.
    text: The command line takes its value as typed, even if that looks like a number or a list.
    """
    metadata = {
        "meaning": meaning,
        "limits": {"low": low, "above": above, "high": high, "choices": choices},
        "fixed": fixed,
        "changeable": changeable,
        "incidental": incidental,
        "training_only": training_only,
        "text": text,
    }
    return field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)


def marked(schema: Any, quality: str) -> set[str]:
    """Return the names of a schema's keys that have a quality of `setting`, such as "text"."""
    return {entry.name for entry in fields(schema) if entry.metadata.get(quality)}


def parse(schema: type[T], values: Any, section: str = "") -> T:
    """Build the dataclass `schema` from plain `values`, or raise a UserError naming the key."""
    if isinstance(values, schema):
        return values
    if not isinstance(values, Mapping):
        raise UserError(f"{section} is a section: set its keys, as in {section}.KEY=VALUE.")
    known = {entry.name: entry for entry in fields(schema)}  # type: ignore[arg-type]
    parsed, types = {}, _types_of(schema)  # type: ignore[arg-type]
    for name, value in values.items():
        key = f"{section}.{name}" if section else name
        if name not in known:
            raise UnknownKeyError(key)
        limits = known[name].metadata.get("limits", {})
        parsed[name] = _parse_value(key, value, types[name], limits)
    return schema(**parsed)


def flatten(values: Any, prefix: str = "") -> dict[str, Any]:
    """Turn {"a": {"b": 1}} into {"a.b": 1}."""
    if not isinstance(values, Mapping):
        return {prefix[:-1]: values}
    parts = (flatten(value, f"{prefix}{key}.") for key, value in values.items())
    return {key: value for part in parts for key, value in part.items()}


def walk(config: Any, section: str = "") -> Iterator[tuple[str, Field[Any], Any]]:
    """Yield (dotted key, field, value) for every setting of a config and of its sections."""
    for entry in fields(config):
        key = f"{section}.{entry.name}" if section else entry.name
        value = getattr(config, entry.name)
        if is_dataclass(value):
            yield from walk(value, key)
        else:
            yield key, entry, value


def _parse_value(key: str, value: Any, annotation: Any, limits: Mapping[str, Any]) -> Any:
    if get_origin(annotation) in (UnionType, Union):  # The only unions are "X | None".
        return None if value is None else _parse_value(key, value, get_args(annotation)[0], limits)
    if annotation is Any:
        return value
    if isinstance(annotation, type) and is_dataclass(annotation):
        return parse(annotation, value, key)

    wanted = get_origin(annotation) or annotation
    if wanted not in TYPE_NAMES:
        names = ", ".join(kind.__name__ for kind in TYPE_NAMES)
        raise UserError(f"{key} is declared as {annotation}. Declare it as one of {names}.")
    if wanted is int and type(value) is float and value.is_integer():
        value = int(value)  # YAML reads 2e6 as a float.
    if wanted is float and type(value) is int and abs(value) < 1e308:
        value = float(value)
    if type(value) is not wanted or (wanted is float and not math.isfinite(value)):
        raise UserError(f"{key} must be {TYPE_NAMES[wanted]}, not {value!r}.{_hidden_cause(value)}")
    if wanted is list:
        return [_parse_value(key, item, (*get_args(annotation), Any)[0], limits) for item in value]
    _check_limits(key, value, **limits)
    return value


def _hidden_cause(value: Any) -> str:
    """Name what makes text look like the number that was wanted."""
    if not isinstance(value, str):
        return ""
    if odd := [unicodedata.name(sign, "") for sign in value if not sign.isascii()]:
        return f" It holds the character {odd[0]}. Type it again in plain ASCII."
    return " Remove its quotes." if re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", value) else ""


def _check_limits(
    key: str,
    value: Any,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
    choices: tuple[str, ...] = (),
) -> None:
    if choices and value not in choices:
        raise UserError(
            f"{key} must be one of {', '.join(choices)}, not {value!r}.{suggest(value, choices)}"
        )
    rules = {}
    if low is not None:
        rules[f"at least {low}"] = value >= low
    if above is not None:
        rules[f"above {above}"] = value > above
    if high is not None:
        rules[f"at most {high}"] = value <= high
    if not all(rules.values()):
        raise UserError(f"{key} must be {' and '.join(rules)}, not {value}.")
