"""`rl-export`."""

from rl_runner.cli.exits import Arguments, exit_codes
from rl_runner.cli.help_text import EXPORT


def main() -> None:
    with exit_codes():
        arguments = Arguments("rl-export").parse_intermixed_args()
        if arguments.help:
            print(EXPORT, end="")
            return

        # These import torch, which takes seconds that --help should not wait for.
        from rl_runner.cli.arguments import read_request
        from rl_runner.cli.display import showing_warnings
        from rl_runner.export.command import ExportConfig, export

        request = read_request(ExportConfig, arguments.overrides, {})
        with showing_warnings():
            print(export(request))
