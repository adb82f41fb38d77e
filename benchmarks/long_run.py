"""What checkpoints cost the main job, and whether its memory grows with ten times the steps."""

import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import rl_runner
from benchmarks.runs import new_folder, print_table, train, verdict
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.training import Run


def saving_share() -> float:
    """Return the share of the default run's time that its checkpoints and summaries take."""
    seconds = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            began = time.perf_counter()
            result = method(*arguments, **keywords)
            seconds.append(time.perf_counter() - began)
            return result

        return call

    with (
        patch.multiple(Run, save=timed(Run.save), write_summary=timed(Run.write_summary)),
        patch.object(RunFolder, "save_best", timed(RunFolder.save_best)),
    ):
        summary = rl_runner.train(f"device=cpu out={new_folder()}")
    return sum(seconds) / summary["seconds"]


def main() -> None:
    train("steps=1")  # This fills the kernels' cache, since compiling takes memory too.
    usual = train("")
    longer = train(f"steps={10 * usual.summary['steps']}", most_seconds=1800)
    share, growth = saving_share(), longer.peak_megabytes / usual.peak_megabytes - 1
    memory = f"{usual.peak_megabytes:.0f} MB, then {longer.peak_megabytes:.0f} MB ({growth:+.1%})"
    print_table(
        ["Figure", "Measured", "Target"],
        [
            ["Peak memory, at ten times the steps", memory, f"+10%, {verdict(growth <= 0.1)}"],
            ["Time spent saving", f"{share:.2%}", f"3%, {verdict(share < 0.03)}"],
        ],
    )


if __name__ == "__main__":
    main()
