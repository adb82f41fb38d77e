"""Reading YAML that others wrote. Aliases let a small file expand without end, so it is limited."""

import re
from pathlib import Path
from typing import Any

import yaml

from rl_runner.errors import UserError

MOST_BYTES = 1_000_000
BYTES_PER_VALUE = 20  # A short value counts as this long, since each one takes time to load.
MOST_LEVELS = 32


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(checked_yaml(path)) or {}
    except yaml.YAMLError as error:
        raise _unreadable(path, error) from None


def checked_yaml(path: Path) -> str:
    """Return a file's text, once it is known to be a YAML mapping within the limits, or empty."""
    too_large = UserError(
        f"{path} refers to itself or is too large. With its aliases expanded, a config file may "
        f"hold {MOST_BYTES // BYTES_PER_VALUE:,} values, {MOST_BYTES:,} bytes and "
        f"{MOST_LEVELS} levels of nesting."
    )
    try:
        if path.stat().st_size > MOST_BYTES:
            raise too_large
        text = path.read_text("utf-8")
        if odd := re.search("(?m)(^ *-?|:)[\u00a0\u2007\u202f]", text):
            line = text.count("\n", 0, odd.end()) + 1
            raise UserError(
                f"Line {line} of {path} has a no-break space. Type a plain space there."
            )
        root = yaml.compose(text, yaml.SafeLoader)
    except RecursionError:
        raise too_large from None
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise _unreadable(path, error) from None
    if root and not root.tag.endswith((":map", ":null")):
        raise UserError(f"{path} must hold lines of the form `key: value`.")

    size, pending = 0, [(root, 0)] if root else []
    while pending:
        node, level = pending.pop()
        if isinstance(node, yaml.ScalarNode):
            size += max(len(node.value) - BYTES_PER_VALUE, 0)
        else:
            size += BYTES_PER_VALUE * len(node.value)
            pairs = isinstance(node, yaml.MappingNode)
            children = [part for pair in node.value for part in pair] if pairs else node.value
            pending += [(child, level + 1) for child in children]
        if size > MOST_BYTES or level > MOST_LEVELS:
            raise too_large
    return text


def _unreadable(path: Path, error: Exception) -> UserError:
    return UserError(f"Cannot read {path}: {' '.join(str(error).split())}")
