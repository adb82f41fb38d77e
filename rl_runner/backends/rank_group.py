"""The processes of one run: how they meet, and how all end when one dies or hangs.

A failed collective does not say whose fault it was. So the ranks also share a key-value store, in
which they hold a roll call and agree on the cause. A thread in each rank answers for it there, and
ends it if it cannot end itself.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch
from torch import distributed

from rl_runner.backends.launch import Launch
from rl_runner.errors import RunError

MEETING_SECONDS = 600
POLL_SECONDS, ROLL_CALL_SECONDS = 0.2, 2.0
GRACE_SECONDS = 10.0  # Once a cause is known, each rank has this long to end in good order.
LEADER_LOST = "Rank 0 has died, or its machine cannot be reached."


class RankGroup:
    def __init__(self, launch: Launch) -> None:
        self.rank, self.count = launch.rank, launch.size
        self.timeout: float = MEETING_SECONDS
        url, patience = f"tcp://{launch.address}", timedelta(seconds=MEETING_SECONDS)
        try:
            store, *_ = next(distributed.rendezvous(url, self.rank, self.count, timeout=patience))
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            raise RunError(f"The {self.count} ranks cannot meet at {url}: {cause}") from None
        # torchrun keeps one store through its restarts.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self.store = distributed.PrefixStore(f"rl_runner/{attempt}", store)
        if torch.cuda.is_available():
            torch.cuda.set_device(launch.local_rank % torch.cuda.device_count())
        self.is_waiting = False
        self.has_left = threading.Event()
        self.watcher = threading.Thread(target=self._watch, daemon=True)
        self.watcher.start()

    def connect(self, timeout: float, on_gpu: bool) -> None:
        """After this, a collective fails if any rank keeps it waiting for `timeout` seconds."""
        self.timeout = timeout
        # When gloo's thread wakes, it may displace the thread whose lock it then spins on, which
        # costs a whole time slice. Threads under the batch policy displace nobody.
        if sys.platform == "linux":
            with suppress(OSError):  # A sandbox may refuse, and only speed is lost.
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        with self.waiting():
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
                store=distributed.PrefixStore("collectives", self.store),
                rank=self.rank,
                world_size=self.count,
                timeout=timedelta(seconds=timeout),
            )

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wrap a collective, so that its failure names the rank at fault."""
        self.is_waiting = True
        try:
            yield
        except RuntimeError as error:
            raise RunError(self._find_cause()) from error
        finally:
            self.is_waiting = False

    def read(self, key: str) -> str | None:
        return self.store.get(key).decode() if self.store.check([key]) else None

    def blame(self, cause: str) -> str:
        """Record why the run is ending, unless another rank has. Return the cause that stands."""
        return self.store.compare_set("cause", "", cause).decode()

    def leave(self) -> None:
        """Closing its connections wakes any rank that is waiting for this one."""
        self.has_left.set()
        self.watcher.join()
        if distributed.is_initialized():
            distributed.destroy_process_group()

    def _find_cause(self) -> str:
        try:
            self.store.set("roll call", "begun")
            wait_until(lambda: self.read("cause"), ROLL_CALL_SECONDS)
            answers = [self.read(f"answer/{rank}") for rank in range(self.count)]
            if silent := [rank for rank, answer in enumerate(answers) if answer is None]:
                return self.blame(f"{_named(silent)} died or froze.")
            if busy := [rank for rank, answer in enumerate(answers) if answer == "busy"]:
                return self.blame(
                    f"{_named(busy)} hung, and kept the others waiting for over "
                    f"{self.timeout:g} s. If that was sound work, raise rank_timeout."
                )
            return self.blame("The ranks have lost their connections to each other.")
        except RuntimeError:  # Outside torchrun, rank 0 holds the store.
            return LEADER_LOST

    def _watch(self) -> None:
        cause = None
        try:
            while not cause and not self.has_left.wait(POLL_SECONDS):
                if self.read("roll call"):
                    self.store.set(f"answer/{self.rank}", "waiting" if self.is_waiting else "busy")
                cause = self.read("cause")
        except RuntimeError:
            cause = LEADER_LOST
        if not self.has_left.wait(GRACE_SECONDS):
            with suppress(OSError):
                print(f"error: {cause} The last checkpoint is intact.", file=sys.stderr, flush=True)
            os._exit(1)


def wait_until(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


def _named(ranks: list[int]) -> str:
    return f"Rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
