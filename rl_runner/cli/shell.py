"""Splitting and quoting command lines, and expanding wildcards, for sh and for cmd.exe."""

import glob
import os
import re
import shlex
from collections.abc import Iterable

from rl_runner.errors import UserError


def split(text: str) -> list[str]:
    """Split as sh does, but keep a backslash unless it escapes a double quote, as Windows does."""
    try:
        words = shlex.split(re.sub(r'\\(?!")', "\0", text))
    except ValueError:
        raise UserError(f"A quote is not closed in the settings {text}") from None
    return [word.replace("\0", "\\") for word in words]


def join(words: Iterable[object]) -> str:
    """Return a command that can be pasted into this system's shell."""
    quote = quote_for_cmd if os.name == "nt" else shlex.quote
    return " ".join(quote(str(word)) for word in words)


def native(command: str) -> str:
    """Requote a recorded command. Every system records it for sh, so that runs can move."""
    return join(shlex.split(command))


def quote_for_cmd(word: str) -> str:
    """`subprocess.list2cmdline` would leave bare the signs that cmd.exe acts on, such as &."""
    if re.fullmatch(r"[\w./:=+\\-]+", word):
        return word
    # Even between quotes, cmd.exe would replace %NAME%. No variable is called "NAME" with quotes.
    parts = word.split("%") if word.count("%") > 1 else [word]
    # Backslashes are doubled before a quote, and a quote is doubled.
    parts = [re.sub(r'(\\+)(?="|$)', r"\1\1", part).replace('"', '""') for part in parts]
    return "%".join(f'"{part}"' for part in parts)


def expand_wildcards(words: Iterable[str]) -> list[str]:
    """Windows leaves this to each program. A word that matches nothing stays as it is."""
    expanded = []
    for word in map(os.path.expanduser, words):
        # os.path's test, unlike Path's, accepts any text.
        is_pattern = re.search(r"[*?]", word) and not os.path.exists(word)  # noqa: PTH110
        matches = glob.glob(word.replace("[", "[[]")) if is_pattern else []  # noqa: PTH207
        expanded += sorted(matches) or [word]
    return expanded
