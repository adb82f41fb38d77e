"""The `callback=` of `rl_runner.train`, and what it is shown of the run."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any

from rl_runner.errors import RunError, UserError
from rl_runner.interfaces import BatchedEnv


@dataclass
class RunView:
    steps: int  # This counts the steps of all envs, over all resumes.
    metrics: dict[str, float]  # This is the iteration's row of the logs, and may be added to.
    env: BatchedEnv  # Its `call` and `set` reach the training envs.
    folder: Path
    is_stopped: bool = False

    def stop(self) -> None:
        """End the run after this iteration, as finished and scored."""
        self.is_stopped = True


Callback = Callable[[RunView], object]


def check_callback(callback: Any) -> None:
    try:
        signature(callback).bind(None)
    except ValueError:
        pass  # Some built-in functions have no signature.
    except TypeError:
        raise UserError(
            "callback= takes a function of one argument, as in `def on_iteration(run): ...`, "
            f"not {callback!r}."
        ) from None


def call_back(callback: Callback, view: RunView) -> None:
    """Call the user's function, and turn whatever goes wrong in it into one message."""
    mend = f"Mend it, then call train again with the settings {{'resume': '{view.folder}'}}."
    try:
        callback(view)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        cause = f"{type(error).__name__}{where}: {str(error).rstrip('.')}".rstrip(": ")
        raise RunError(f"The callback raised {cause}. {mend}") from error
    for name, value in list(view.metrics.items()):
        try:
            if not isinstance(name, str) or name == "step":
                raise TypeError(name)
            view.metrics[name] = value if type(value) is int else float(value)
        except (TypeError, ValueError, RuntimeError):
            raise RunError(
                f"The callback set run.metrics[{name!r}] to {value!r:.100}. A metric is one "
                f"number, under any name but 'step'. {mend}"
            ) from None
