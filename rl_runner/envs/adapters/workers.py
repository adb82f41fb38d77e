"""Hosts for groups of envs: this process, or one worker process for each group.

Either way, what goes wrong inside a host comes out as one error that names it.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

import cloudpickle
import torch

from rl_runner.errors import RunError, UserError

START_SECONDS = 120.0  # Imports, and making and trying the envs, may always take this long.
START_TIMEOUTS = 8  # They may also take this many times env.timeout.
CLOSE_SECONDS = 2.0
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2")
POSIX = os.name == "posix"  # Windows has no fork server, no process groups, and fewer signals.


class _Failure(NamedTuple):
    message: str
    traceback: str | None  # A UserError has none, because its message says it all.

    def error(self, who: str) -> Exception:
        if self.traceback is None:
            return UserError(self.message)
        return RunError(f"{who} raised {self.message}", details=self.traceback)


class _Host:
    """Makes a group at the first call, and passes method calls to it."""

    def __init__(self, make_group: Callable[[], Any]) -> None:
        self.make_group = make_group
        self.group = None

    def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        try:
            if self.group is None:
                self.group = self.make_group()
            return getattr(self.group, method)(*arguments)
        except UserError as error:
            return _Failure(str(error), None)
        except (Exception, SystemExit) as error:
            return _Failure(f"{type(error).__name__}: {error}", traceback.format_exc())

    def close(self) -> None:
        if self.group is not None:
            self.group.close()


class InProcess:
    def __init__(self, make_group: Callable[[], Any]) -> None:
        self.host = _Host(make_group)

    def call(
        self, method: str, arguments: Sequence[tuple[Any, ...]], patient: bool = False
    ) -> list[Any]:
        result = self.host.call(method, arguments[0])
        if isinstance(result, _Failure):
            raise result.error("The environment")
        return [result]

    def close(self) -> None:
        self.host.close()


class Workers:
    """One process for each group. A worker that says nothing for `timeout` seconds is a fault.

    SB3's SubprocVecEnv does not serve here: it waits for ever on a worker that hangs, its close()
    deadlocks once one has died, and its workers may not start processes of their own.
    """

    def __init__(self, make_groups: Sequence[Callable[[], Any]], timeout: float) -> None:
        context: Any = multiprocessing.get_context("forkserver" if POSIX else "spawn")
        # Workers are forked from a server. With the adapters imported there, they start at once.
        context.set_forkserver_preload([f"{__package__}.gym_task"])
        self.timeout = timeout
        self.pipes: list[Any] = []
        self.processes: list[Any] = []
        # With a priority, this also runs at exit, before multiprocessing waits for the workers.
        self.close = Finalize(self, _shut_down, (self.pipes, self.processes), exitpriority=0)
        try:
            for make_group in make_groups:
                ours, theirs = context.Pipe()
                with theirs:
                    worker = context.Process(target=_serve, args=(theirs, _pack(make_group)))
                    worker.start()
                self.pipes.append(ours)
                self.processes.append(worker)
            self._answers(self.pipes, patient=True)
        except (EOFError, ConnectionError):
            self.close()
            raise RunError(
                "A worker died while starting. A script that trains with env.vectorize=subproc "
                'must do so under `if __name__ == "__main__":`.'
            ) from None

    def call(
        self, method: str, arguments: Sequence[tuple[Any, ...]], patient: bool = False
    ) -> list[Any]:
        """Call `method` in the first workers, one for each item of `arguments`."""
        pipes = self.pipes[: len(arguments)]
        try:
            for pipe, own in zip(pipes, arguments, strict=True):
                pipe.send_bytes(_pack((method, own)))
            results = self._answers(pipes, patient)
        except (EOFError, ConnectionError):
            raise self._death() from None
        for number, result in enumerate(results):
            if isinstance(result, _Failure):
                raise result.error(f"Worker {number}")
        return results

    def _answers(self, pipes: list[Any], patient: bool) -> list[Any]:
        allowed = max(START_TIMEOUTS * self.timeout, START_SECONDS) if patient else self.timeout
        deadline = time.monotonic() + allowed
        answers: dict[Any, Any] = {}
        while silent := [pipe for pipe in pipes if pipe not in answers]:
            ready: list[Any] = wait(silent, deadline - time.monotonic())
            if not ready:
                raise RunError(
                    f"Worker {pipes.index(silent[0])} said nothing for {allowed:g} s. If the "
                    "task is that slow, raise env.timeout."
                )
            answers |= {pipe: pipe.recv() for pipe in ready}
        return [answers[pipe] for pipe in pipes]

    def _death(self) -> RunError:
        wait([process.sentinel for process in self.processes], CLOSE_SECONDS)
        for number, process in enumerate(self.processes):
            if (code := process.exitcode) is not None:
                if code < 0:
                    return RunError(f"Worker {number} was killed by {signal.Signals(-code).name}.")
                return RunError(f"Worker {number} exited with code {code}.")
        return RunError("A worker closed its connection.")


def _pack(value: Any) -> bytes:
    """Pickle by value what the other process cannot import, such as a lambda."""
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise UserError(
            f"An object cannot pass between the trainer and a worker: {error}. Open files and "
            "connections inside the env, or use env.vectorize=sync."
        ) from None


def _serve(pipe: Any, make_group: bytes) -> None:
    """This is a worker's whole life. It answers calls until it is sent None."""
    if POSIX:
        _leave_stopping_to_the_trainer(pipe)
    threading.Thread(target=_end_with_trainer, daemon=True).start()
    torch.set_num_threads(1)
    host = _Host(lambda: pickle.loads(make_group)())
    try:
        pipe.send("ready")
        while request := pipe.recv():
            try:
                pipe.send_bytes(_pack(host.call(*request)))
            except UserError as error:
                pipe.send(_Failure(str(error), None))
    except (EOFError, ConnectionError):
        _kill_with_children(os.getpid())
    host.close()
    sys.stdout.flush()


def _leave_stopping_to_the_trainer(pipe: Any) -> None:
    """A trainer that is told to stop needs its workers and their simulators until it has saved."""
    os.setsid()  # A terminal's signals now miss this process and all that it starts.
    # Schedulers signal every process. An ignored signal would stay ignored in the programs that
    # the task starts, so these get a handler that does nothing.
    numbers = [signal.Signals[name] for name in STOP_SIGNALS]
    usual = {number: signal.signal(number, lambda *_: None) for number in numbers}

    def in_forked_child() -> None:
        pipe.close()  # Otherwise the trainer could not tell when this worker has died.
        for number, handler in usual.items():
            signal.signal(number, handler)

    os.register_at_fork(after_in_child=in_forked_child)


def _end_with_trainer() -> None:
    trainer = multiprocessing.parent_process()
    assert trainer is not None
    trainer.join()
    _kill_with_children(os.getpid())


def _kill_with_children(worker: int) -> None:
    with suppress(OSError):  # They may all have ended already.
        if POSIX:
            os.killpg(worker, signal.SIGKILL)
        else:
            os.kill(worker, signal.SIGTERM)


def _shut_down(pipes: list[Any], processes: list[Any]) -> None:
    """Give the envs a moment to close, and then end whatever is left."""
    try:
        for pipe in pipes:
            with suppress(OSError):
                pipe.send(None)
        deadline = time.monotonic() + CLOSE_SECONDS
        for pipe in pipes:
            # A join would return at once if a signal has ended the fork server.
            with suppress(EOFError, OSError):
                while pipe.poll(max(deadline - time.monotonic(), 0)):
                    pipe.recv_bytes()
    finally:
        for pipe, process in zip(pipes, processes, strict=True):
            _kill_with_children(process.pid)
            process.kill()  # It may not have formed its group yet.
            pipe.close()
