"""The process in which a sweep's jobs train, so that killing a job does not kill the sweep."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, TypeVar

from rl_runner.cli.streams import forgiving_streams
from rl_runner.errors import RunError
from rl_runner.run.signals import StopRequest

T = TypeVar("T")


def in_job_process(work: Callable[[], T], folder: Path) -> T:
    """Call `work` there. A signal to this process stops it, and is raised once it has saved."""
    try:
        pool, must_stop = _job_process()
        with StopRequest(folder) as stop:
            outcome = pool.submit(_call, work, dict(os.environ))
            while stop.signal is None and not outcome.done():
                wait([outcome], timeout=0.1)
            if not outcome.done():
                must_stop.set()
                wait([outcome])
            stop.raise_if_made()
        return outcome.result()
    except BrokenExecutor:
        _job_process.cache_clear()
        raise RunError(
            "Its process died, perhaps killed for lack of memory. Run the sweep again to resume it."
        ) from None


def end_job_process() -> None:
    if _job_process.cache_info().currsize:
        _job_process()[0].shutdown()
        _job_process.cache_clear()


@cache
def _job_process() -> tuple[ProcessPoolExecutor, Any]:
    """One process serves job after job, since starting it and loading kernels takes seconds."""
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        # This is joblib's own method, which a new process would look for and not find.
        multiprocessing.set_start_method("spawn", force=True)
    context = multiprocessing.get_context("spawn")
    must_stop = context.Event()  # On Windows, a signal from another process would kill the job.
    pool = ProcessPoolExecutor(1, context, initializer=_begin, initargs=(must_stop,))
    # A joblib worker waits for its children as it exits. This runs first, before the queues close.
    Finalize(None, pool.shutdown, exitpriority=100)
    return pool, must_stop


def _begin(must_stop: Any) -> None:
    def pass_on_a_stop() -> None:
        while must_stop.wait():
            must_stop.clear()
            signal.raise_signal(signal.SIGTERM)  # A second SIGINT would not wait for the save.

    def end_with_the_sweep() -> None:
        sweep: Any = multiprocessing.parent_process()
        sweep.join()
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)  # Between runs, Ctrl-C is the sweep's to handle.
    for work in (pass_on_a_stop, end_with_the_sweep):
        threading.Thread(target=work, daemon=True).start()


def _call(work: Callable[[], T], environment: dict[str, str]) -> T:
    os.environ.clear()
    os.environ.update(environment)  # It holds this job's hydra.job.env_set.
    with forgiving_streams():
        try:
            return work()
        except KeyboardInterrupt as stop:
            raise RunError(f"{stop} Run the sweep again to resume it.") from None
