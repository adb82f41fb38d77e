"""What runs inside a worker process: one group of envs, and the care of what that group starts."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.util import Finalize
from socket import socket
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
import torch
from torch import Tensor

from rl_runner.adapters.hosts import Arrays, Failure, attempt
from rl_runner.errors import UserError

STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2")
POSIX = os.name == "posix"  # Windows has no process groups, and fewer signals.
# A step costs one byte each way, on a socket. The trainer sends one of the first two. The worker
# answers DONE, or NEWS if it has a failure or a new key of `info` to report.
STEP, STOP, DONE, NEWS = b"s", b"x", b"d", b"n"


def pack(value: Any) -> bytes:
    """Pickle by value what the other process cannot import, such as a lambda."""
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise UserError(
            f"An object cannot pass between the trainer and a worker: {error}. Open files and "
            "connections inside the env, or use env.vectorize=sync."
        ) from None


def views(memory: Tensor, layout: np.dtype[Any], envs: slice) -> tuple[np.ndarray, list[Arrays]]:
    """Shared memory holds one record for each env. Return its actions and its parts of a step."""
    records = memory.numpy().view(layout)[envs]
    actions, *parts = (records[name] for name in layout.names or ())
    return actions, [{name: part[name] for name in part.dtype.names or ()} for part in parts]


class Worker(gymnasium.Env[Any, Any]):
    """SubprocVecEnv takes this for one env, and the trainer reaches the group through its methods.

    No method raises, because that would end the process. Each returns a `Failure` instead.
    """

    observation_space = action_space = gymnasium.spaces.Discrete(1)
    group: Any = None

    def __init__(self) -> None:
        process: Any = multiprocessing.current_process()
        process.daemon = False  # A daemon may not start processes of its own.
        if POSIX:
            _leave_stopping_to_the_trainer(pipe=process._args[0])
        threading.Thread(target=_end_with_trainer, daemon=True).start()
        Finalize(None, kill_with_children, (os.getpid(),), exitpriority=0)  # It runs at exit.
        torch.set_num_threads(1)

    def make_group(self, maker: bytes) -> Failure | None:
        return attempt(lambda: setattr(self, "group", pickle.loads(maker)()))

    def call(self, method: str, arguments: bytes) -> Failure | bytes:
        return attempt(lambda: pack(getattr(self.group, method)(*pickle.loads(arguments))))

    def share(
        self, memory: Tensor, layout: np.dtype[Any], envs: slice, step_socket: socket
    ) -> None:
        self.actions, self.parts = views(memory, layout, envs)
        self.step_socket = step_socket
        if POSIX:  # The trainer knows that this worker has died when no process holds the socket.
            step_socket.set_inheritable(False)
            os.register_at_fork(after_in_child=step_socket.close)

    def keep_stepping(self) -> Failure | set[str]:
        """Step through the shared memory until told to stop, and return the last step's news."""
        news: Failure | set[str] = set()
        while self.step_socket.recv(1) == STEP:
            news = attempt(self._step)
            self.step_socket.send(NEWS if news else DONE)
        return news

    def close(self) -> None:
        if self.group and isinstance(failure := attempt(self.group.close), Failure):
            print(failure.error("Closing an env"), file=sys.stderr, flush=True)
        sys.stdout.flush()

    def _step(self) -> set[str]:
        *parts, late_keys = self.group.step(self.actions.copy())  # An env may keep its action.
        for shared, part in zip(self.parts, parts, strict=True):
            for name, values in part.items():
                shared[name][...] = values
        return late_keys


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
    kill_with_children(os.getpid())


def kill_with_children(worker: int) -> None:
    with suppress(OSError):  # They may all have ended already.
        if POSIX:
            os.killpg(worker, signal.SIGKILL)
        else:
            os.kill(worker, signal.SIGTERM)
