"""`rl-eval`."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rl_runner.cli.exits import Arguments, exit_codes
from rl_runner.cli.help_text import EVAL
from rl_runner.cli.imports import quick_imports

SECONDS_BETWEEN_LINES = 5.0


def main() -> None:
    with exit_codes():
        arguments = Arguments("rl-eval").parse_intermixed_args()
        if arguments.help:
            print(EVAL, end="")
            return

        # These import torch, which `--help` should not wait for.
        with quick_imports():
            from rl_runner.cli.arguments import read_request
            from rl_runner.cli.display import print_evaluation, showing_warnings
            from rl_runner.run.evaluation.scoring import ScoringConfig, score_checkpoint

        request = read_request(ScoringConfig, arguments.overrides, {})
        with showing_warnings(), output_diverted():
            result = score_checkpoint(request, _ProgressLines().show)
        if request.format == "json":
            print(json.dumps(result))
        else:
            print_evaluation(result)


class _ProgressLines:
    """A short evaluation ends before its first line."""

    def __init__(self) -> None:
        self.shown: float | None = None

    def show(self, played: int, total: int) -> None:
        now = time.monotonic()
        self.shown = self.shown or now
        if now - self.shown >= SECONDS_BETWEEN_LINES:
            self.shown = now
            with suppress(OSError):  # A closed pipe must not cost the result.
                print(f"Played {played:,} of {total:,} episodes.", file=sys.stderr, flush=True)


@contextmanager
def output_diverted() -> Iterator[None]:
    """Whatever a simulator prints, even from C or from a worker, goes to standard error."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
