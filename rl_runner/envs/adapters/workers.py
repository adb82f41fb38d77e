"""Hosts for groups of environment copies: this process, or SB3's SubprocVecEnv workers.

Either way, what goes wrong inside a host comes out as one error that names it.
"""

import multiprocessing
import os
import signal
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import gymnasium
import torch

from rl_runner.errors import RunError, UserError

START_SECONDS = 120.0  # the least time allowed for imports and for making the environments
CLOSE_SECONDS = 2.0
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR2}


class _Failure(NamedTuple):
    message: str
    traceback: str | None  # None for a UserError, whose message says it all

    def error(self, who: str) -> Exception:
        if self.traceback is None:
            return UserError(self.message)
        return RunError(f"{who} raised {self.message}", details=self.traceback)


class _Host(gymnasium.Env[Any, Any]):
    """Passes method calls to a group, in the guise of the environment that a worker expects."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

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

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        return 0, 0.0, False, False, {"result": self.call(*action)}

    def close(self) -> None:
        if self.group is not None:
            self.group.close()


class InProcess:
    def __init__(self, make_group: Callable[[], Any]) -> None:
        self.host = _Host(make_group)

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        result = self.host.call(method, arguments[0])
        if isinstance(result, _Failure):
            raise result.error("The environment")
        return [result]

    def close(self) -> None:
        self.host.close()


class Workers:
    """One process for each group. A worker that says nothing for `timeout` seconds is a fault."""

    def __init__(self, make_groups: Sequence[Callable[[], Any]], timeout: float) -> None:
        from stable_baselines3.common.vec_env import SubprocVecEnv

        # Workers are forked from a server; with these imported there, they start at once.
        multiprocessing.set_forkserver_preload([SubprocVecEnv.__module__, __name__])
        try:
            self.pool = SubprocVecEnv([partial(_host_in_worker, make) for make in make_groups])
        except (EOFError, ConnectionError):
            raise RunError(
                "Worker 0 died while starting. A script that trains with env.vectorize=subproc "
                'must do so under `if __name__ == "__main__":`.'
            ) from None
        self.timeout = timeout
        self.allowed = max(timeout, START_SECONDS)
        self.close = weakref.finalize(self, _shut_down, self.pool)

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call `method` in every worker, each with its own arguments, and return their results."""
        try:
            self.pool.step_async([(method, own) for own in arguments])  # type: ignore[arg-type]
            self._await_answers()
            results = [info["result"] for info in self.pool.step_wait()[3]]
        except (EOFError, ConnectionError):
            raise self._death() from None
        self.allowed = self.timeout
        for number, result in enumerate(results):
            if isinstance(result, _Failure):
                raise result.error(f"Worker {number}")
        return results

    def _await_answers(self) -> None:
        """SubprocVecEnv would wait for ever on a worker that hangs."""
        silent = list(self.pool.remotes)
        deadline = time.monotonic() + self.allowed
        while silent:
            answered = wait(silent, deadline - time.monotonic())
            if not answered:
                raise RunError(
                    f"Worker {self.pool.remotes.index(silent[0])} said nothing for "
                    f"{self.allowed:g} s. If the task is that slow, raise env.timeout."
                )
            silent = [remote for remote in silent if remote not in answered]

    def _death(self) -> RunError:
        wait([process.sentinel for process in self.pool.processes], CLOSE_SECONDS)
        for number, process in enumerate(self.pool.processes):
            if (code := process.exitcode) is not None:
                if code < 0:
                    return RunError(f"Worker {number} was killed by {signal.Signals(-code).name}.")
                return RunError(f"Worker {number} exited with code {code}.")
        return RunError("A worker closed its connection.")


def _host_in_worker(make_group: Callable[[], Any]) -> _Host:
    # Ctrl-C and schedulers signal every process; the trainer needs its workers to finish and save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_trainer, daemon=True).start()
    torch.set_num_threads(1)
    return _Host(make_group)


def _exit_with_trainer() -> None:
    trainer = multiprocessing.parent_process()
    assert trainer is not None
    trainer.join()
    os._exit(1)


def _shut_down(pool: Any) -> None:
    """SubprocVecEnv.close() deadlocks once a worker has died."""
    try:
        for remote in pool.remotes:
            with suppress(OSError):
                remote.send(("close", None))
        deadline = time.monotonic() + CLOSE_SECONDS
        for process in pool.processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process, remote in zip(pool.processes, pool.remotes, strict=True):
            process.kill()
            remote.close()
