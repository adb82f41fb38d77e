"""The trainer's side of the worker processes, which SB3's SubprocVecEnv starts and hosts.

Its own ways to wait are not used: it would wait for ever on a worker that hangs, and its close()
deadlocks once a worker has died.
"""

import multiprocessing
import pickle
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from multiprocessing.util import Finalize
from typing import Any

import numpy as np
import torch

from rl_runner.adapters.hosts import Failure, Results, copy, join
from rl_runner.adapters.worker import DONE, STEP, STOP, Worker, kill_with_children, pack, views
from rl_runner.errors import RunError

START_SECONDS = 120.0  # Imports, and making and trying the envs, may always take this long.
START_TIMEOUTS = 8  # They may also take this many times env.timeout.
CLOSE_SECONDS = 2.0


def _request(method: str, *arguments: Any) -> bytes:
    """Return the message with which SubprocVecEnv's `env_method` calls a method of a `Worker`."""
    return bytes(ForkingPickler.dumps(("env_method", (method, arguments, {}))))


class Workers:
    """One process for each group. A worker that says nothing for `timeout` seconds is a fault."""

    def __init__(
        self, make_groups: Sequence[Callable[[], Any]], shares: Sequence[slice], timeout: float
    ) -> None:
        """`shares` says which envs of the whole batch each group holds."""
        from stable_baselines3.common.vec_env import SubprocVecEnv  # It is slow to import.

        requests = [_request("make_group", pack(make)) for make in make_groups]
        self.shares, self.timeout = shares, timeout
        self.patience = max(START_TIMEOUTS * timeout, START_SECONDS)
        self.actions = np.empty(0)  # This is in shared memory after the first step.
        self.step_sockets: list[socket.socket] = []
        self.is_stepping = False  # While this is true, the workers wait only on their sockets.
        # Workers are forked from a server. With these imported there, they start at once.
        multiprocessing.set_forkserver_preload(
            [SubprocVecEnv.__module__, f"{__package__}.gym_task"]
        )
        # The pool exists before it starts, so that a start that fails can be cleared away.
        self.pool: Any = SubprocVecEnv.__new__(SubprocVecEnv)
        vars(self.pool).update(remotes=(), processes=())
        # With a priority, this also runs at exit, before multiprocessing waits for the workers.
        self.close = Finalize(self, _shut_down, (self.pool, self.step_sockets), exitpriority=0)
        try:
            self._start()
            self._ask(requests, self.patience)
        except BaseException:
            self.close()
            raise

    def call(
        self, method: str, arguments: Sequence[tuple[Any, ...]], patient: bool = False
    ) -> list[Any]:
        """Call `method` of the first groups, one for each item of `arguments`."""
        self._stop_stepping()
        requests = [_request("call", method, pack(own)) for own in arguments]
        answers = self._ask(requests, self.patience if patient else self.timeout)
        return [pickle.loads(answer) for answer in answers]

    def step(self, actions: np.ndarray) -> Results:
        if (actions.shape, actions.dtype) != (self.actions.shape, self.actions.dtype):
            return self._first_step(actions)
        self.actions[...] = actions
        late_keys = set() if self._step_all() else set().union(*self._stop_stepping())
        final, outcome, metrics = map(copy, self.parts[1:])
        any_ended = np.count_nonzero(outcome["terminated"] | outcome["truncated"])
        following = copy(self.parts[0]) if any_ended else final
        return Results(following, final, outcome, metrics, late_keys)

    def _step_all(self) -> bool:
        """Have every worker take a step, and return whether all did so with no news."""
        is_quiet = True
        try:
            if not self.is_stepping:
                self.is_stepping = True
                for pipe in self.pool.remotes:
                    pipe.send_bytes(_request("keep_stepping"))
            for step_socket in self.step_sockets:
                step_socket.send(STEP)
            for step_socket in self.step_sockets:
                if not (answer := step_socket.recv(1)):
                    raise self._death()
                is_quiet &= answer == DONE
        except TimeoutError:
            raise _silence(self.step_sockets.index(step_socket), self.timeout) from None
        except ConnectionError:
            raise self._death() from None
        return is_quiet

    def _stop_stepping(self) -> list[set[str]]:
        """Bring the workers back to their pipes, and return each one's new keys of `info`."""
        if not self.is_stepping:
            return []
        self.is_stepping = False
        _tell_to_stop(self.step_sockets)
        return self._answers(self.pool.remotes, self.timeout)

    def _first_step(self, actions: np.ndarray) -> Results:
        """This one goes through the pipes, and shows what the shared memory must hold."""
        *parts, late_keys = zip(
            *self.call("step", [(actions[share],) for share in self.shares]), strict=True
        )
        joined = [join(part) for part in parts]
        fields = [("action", actions.dtype, actions.shape[1:])]
        for name, part in zip(Results._fields, joined, strict=False):
            columns = [(key, values.dtype, values.shape[1:]) for key, values in part.items()]
            fields.append((name, np.dtype(columns, align=True), ()))
        layout = np.dtype(fields, align=True)
        memory = torch.zeros(len(actions) * layout.itemsize, dtype=torch.uint8).share_memory_()
        pairs = [socket.socketpair() for _ in self.shares]
        self.step_sockets[:], requests = [ours for ours, _ in pairs], []
        for (ours, theirs), share in zip(pairs, self.shares, strict=True):
            ours.settimeout(self.timeout)
            with theirs:
                requests.append(_request("share", memory, layout, share, theirs))
        self._ask(requests, self.timeout)
        self.actions, self.parts = views(memory, layout, slice(None))
        return Results._make([*joined, set().union(*late_keys)])

    def _start(self) -> None:
        def give_up() -> None:
            for process in self.pool.processes:
                process.kill()

        watchdog = threading.Timer(self.patience, give_up)
        watchdog.start()
        try:
            self.pool.__init__([Worker] * len(self.shares))
        except (EOFError, ConnectionError):
            raise RunError(
                f"A worker died while starting, or took more than {self.patience:g} s. A script "
                "that trains with env.vectorize=subproc must do so under `if __name__ == "
                '"__main__":`.'
            ) from None
        finally:
            watchdog.cancel()

    def _ask(self, requests: list[bytes], seconds: float) -> list[Any]:
        """Send each of the first workers its request, and return all their answers."""
        pipes = self.pool.remotes[: len(requests)]
        for pipe, request in zip(pipes, requests, strict=True):
            with suppress(ConnectionError):  # The missing answer will show which worker died.
                pipe.send_bytes(request)
        return self._answers(pipes, seconds)

    def _answers(self, pipes: Sequence[Any], seconds: float) -> list[Any]:
        answers: dict[Any, Any] = {}
        deadline = time.monotonic() + seconds
        try:
            while silent := [pipe for pipe in pipes if pipe not in answers]:
                if not (ready := wait(silent, deadline - time.monotonic())):
                    raise _silence(pipes.index(silent[0]), seconds)
                answers |= {pipe: pipe.recv() for pipe in silent if pipe in ready}
        except (EOFError, ConnectionError):
            raise self._death() from None
        for number, pipe in enumerate(pipes):
            if isinstance(answers[pipe], Failure):
                raise answers[pipe].error(f"Worker {number}")
        return [answers[pipe] for pipe in pipes]

    def _death(self) -> RunError:
        wait([process.sentinel for process in self.pool.processes], CLOSE_SECONDS)
        for number, process in enumerate(self.pool.processes):
            if (code := process.exitcode) is not None:
                if code < 0:
                    return RunError(f"Worker {number} was killed by {signal.Signals(-code).name}.")
                return RunError(f"Worker {number} exited with code {code}.")
        return RunError("A worker closed its connection.")


def _silence(worker: int, seconds: float) -> RunError:
    return RunError(
        f"Worker {worker} said nothing for {seconds:g} s. If the task is that slow, raise "
        "env.timeout."
    )


def _tell_to_stop(step_sockets: list[socket.socket]) -> None:
    for step_socket in step_sockets:
        with suppress(OSError):  # Its worker may have died.
            step_socket.send(STOP)


def _shut_down(pool: Any, step_sockets: list[socket.socket]) -> None:
    """Give the envs a moment to close, and then end whatever is left."""
    pipes, processes = pool.remotes, pool.processes
    try:
        _tell_to_stop(step_sockets)
        for pipe in pipes:
            with suppress(OSError):
                pipe.send(("close", None))
        deadline = time.monotonic() + CLOSE_SECONDS
        for pipe in pipes:
            # A join would return at once if a signal has ended the fork server.
            with suppress(EOFError, OSError):
                while pipe.poll(max(deadline - time.monotonic(), 0)):
                    pipe.recv_bytes()
    finally:
        for process in processes:
            kill_with_children(process.pid)
            process.kill()  # It may not have formed its group yet.
        for connection in (*pipes, *step_sockets):
            connection.close()
