"""How a command ends: one message and an exit code, never a traceback for a user's mistake."""

import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from rl_runner.cli import shell
from rl_runner.cli.streams import forgiving_streams
from rl_runner.errors import RunError, UserError

FAILED, MISTAKE = 1, 2


class Arguments(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        super().__init__(command, add_help=False, allow_abbrev=False)
        self.add_argument("overrides", nargs="*", type=_unquoted)
        self.add_argument("--help", "-h", action="store_true")

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. Settings are written KEY=VALUE; see {self.prog} --help.")


def _unquoted(word: str) -> str:
    """cmd.exe passes on the single quotes of a command that was written for sh."""
    return word[1:-1] if word[:1] == word[-1:] == "'" else word


def shell_command(program: str, key: str, path: object, trust: bool) -> str:
    return shell.join([program, f"{key}={path}", *(["trust=true"] if trust else [])])


@contextmanager
def exit_codes() -> Iterator[None]:
    with forgiving_streams():
        try:
            yield
        except (UserError, RunError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(MISTAKE if isinstance(error, UserError) else FAILED)
        except KeyboardInterrupt as stop:
            sys.exit(getattr(stop, "exit_code", 128 + signal.SIGINT))
