"""`rl-play`."""

from rl_runner.cli.exits import Arguments, exit_codes
from rl_runner.cli.help_text import PLAY


def main() -> None:
    with exit_codes():
        arguments = Arguments("rl-play").parse_intermixed_args()
        if arguments.help:
            print(PLAY, end="")
            return

        # These import torch, which `--help` should not wait for.
        from rl_runner.cli.arguments import read_request
        from rl_runner.run.terminal_game import GameConfig, play_in_terminal

        play_in_terminal(read_request(GameConfig, arguments.overrides, {}))
