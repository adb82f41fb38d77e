"""The processes of one run: how they meet, and how all end when one dies or hangs.

A failed collective does not say which rank caused it. So the ranks also share a key-value store, in
which each reports its status and all agree on the cause. A watchdog thread in each rank writes that
report, and kills the process if it does not exit in time.
"""

import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch
from torch import distributed

from rl_runner.errors import RunError, UserError
from rl_runner.run.ranks.launch import Launch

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
            prefix = agree_on_prefix(store, self.rank, self.count)
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            raise RunError(f"The {self.count} ranks cannot meet at {url}: {cause}") from None
        self.store = distributed.PrefixStore(prefix, store)
        if torch.cuda.is_available():
            torch.cuda.set_device(launch.local_rank % torch.cuda.device_count())
            self.store.set(f"gpu/{self.rank}", str(torch.cuda.get_device_properties().uuid))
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

    def check_own_gpus(self) -> None:
        """NCCL needs a GPU for each rank. Slurm may hide the others, so UUIDs are compared."""
        gpus = [self.read(f"gpu/{rank}") for rank in range(self.count)]
        if len(set(gpus)) < self.count:
            raise UserError(
                f"The {self.count} ranks have only {len(set(gpus))} GPU(s) between them, and each "
                "needs its own. Start one rank for each GPU, or set device=cpu."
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


def agree_on_prefix(store: distributed.Store, rank: int, count: int) -> str:
    """Return a new prefix for keys, the same on every rank.

    torchrun keeps one store through its restarts, so the keys of an earlier attempt may be in it.
    Its own count of restarts differs between machines, and so cannot tell the attempts apart.
    """
    own = f"rl_runner/{secrets.token_hex(8)}"
    if rank:
        store.set(f"rl_runner/request/{rank}", own)
        prefix = store.get(f"{own}/reply").decode()
        store.add(f"{prefix}/joined", 1)
        return prefix

    def all_have_joined() -> bool:
        for key in (f"rl_runner/request/{other}" for other in range(1, count)):
            store.set(f"{store.get(key).decode()}/reply", own)  # Nobody reads a stale one's reply.
        return store.add(f"{own}/joined", 0) == count - 1

    wait_until(all_have_joined, MEETING_SECONDS)
    return own


def wait_until(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


def _named(ranks: list[int]) -> str:
    return f"Rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
