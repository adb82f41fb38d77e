"""`rl-eval`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rl_runner.cli.exits import Arguments, exit_codes
from rl_runner.cli.help_text import EVAL


def main() -> None:
    with exit_codes():
        arguments = Arguments("rl-eval").parse_intermixed_args()
        if arguments.help:
            print(EVAL, end="")
            return

        # Only now, because they import torch.
        from rl_runner.cli.api import read_request
        from rl_runner.cli.display import print_evaluation, showing_warnings
        from rl_runner.run.evaluation.scoring import ScoringConfig, score_checkpoint

        request = read_request(ScoringConfig, arguments.overrides, {})
        with showing_warnings(), _output_diverted():
            result = score_checkpoint(request)
        if request.format == "json":
            print(json.dumps(result))
        else:
            print_evaluation(result)


@contextmanager
def _output_diverted() -> Iterator[None]:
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
