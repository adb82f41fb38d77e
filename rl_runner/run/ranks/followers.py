"""One run in several processes. Rank 0 runs the loop, and sends the other ranks commands.

So every choice that reads a clock, a score or a file is made once, and the ranks cannot disagree.
"""

import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch

from rl_runner.backends import machine, ranks
from rl_runner.backends.nested import map_leaves
from rl_runner.errors import RunError, UserError
from rl_runner.interfaces import State
from rl_runner.run.checkpoints.rank_states import joined_state, split_state
from rl_runner.run.config import RunConfig
from rl_runner.run.learner import Learner
from rl_runner.run.plan import Plan
from rl_runner.run.ranks.group import (
    GRACE_SECONDS,
    LEADER_LOST,
    MEETING_SECONDS,
    RankGroup,
    wait_until,
)
from rl_runner.run.ranks.launch import Launch
from rl_runner.run.signals import StopRequest

log = logging.getLogger(__name__)

T = TypeVar("T")


class Command(NamedTuple):
    work: str  # It is "iterate", "save" or "end".
    steps: int = 0


class Warnings(logging.Handler):
    """Collects this rank's warnings, so that rank 0 can log those that it has not given itself."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())

    def take(self) -> list[str]:
        taken, self.messages = self.messages, []
        return taken


_warnings = Warnings()


def as_rank(launch: Launch | None, lead: Callable[[], T]) -> T | None:
    """Rank 0 calls `lead`, which may train once. The others join in, and print nothing."""
    if launch is None:
        return lead()
    ranks.group = group = RankGroup(launch)
    logging.getLogger("rl_runner").addHandler(_warnings)
    if launch.rank:
        _serve(group)
        return None
    code: object = 0
    try:
        return lead()
    except BaseException as error:
        code = getattr(error, "code", 1)
        raise
    finally:
        ranks.group = None
        logging.getLogger("rl_runner").removeHandler(_warnings)
        with suppress(RuntimeError):
            group.store.set("exit code", str(code))
            if group.store.add("left", 0) < group.count - 1:
                group.blame("Rank 0 has ended.")
            group.leave()
            # The store may live in this process, and the others have yet to read it.
            wait_until(lambda: group.store.add("left", 0) == group.count - 1, GRACE_SECONDS / 2)


def init_workers(plan: Plan) -> None:
    """Have the other ranks build their learners, as rank 0 is about to."""
    if isinstance(group := ranks.group, RankGroup):
        check_division(plan.config, group.count)
        from_step = plan.checkpoint.steps if plan.checkpoint else None
        group.store.set("plan", json.dumps([plan.config.to_dict(), from_step, plan.environment]))
        _connect(group, plan.config)


def check_device(device: torch.device) -> None:
    """Call this once the run has chosen its device."""
    if isinstance(ranks.group, RankGroup) and device.type == "cuda":
        ranks.group.check_own_gpus()


def hand_out(state: State) -> State:
    """Send each other rank its share of a checkpoint, and return rank 0's."""
    own, *others = split_state(state, ranks.count())
    if others:
        ranks.scatter([None, *others])
    return own


def collect_state(learner: Learner) -> State:
    if not ranks.group:
        return learner.state_dict()
    _send(Command("save"))
    return joined_state([learner.state_dict(), *ranks.gather({})[1:]])


def order_iteration(steps: int, stop: StopRequest) -> None:
    """A signal that reached any rank stops the run after this iteration."""
    for signal in _send(Command("iterate", steps)):
        stop.signal = stop.signal or signal


def shutdown() -> None:
    """Rank 0 scores the run alone, which may take longer than the others would wait."""
    _send(Command("end"))
    if isinstance(ranks.group, RankGroup):
        ranks.group.leave()


def _send(command: Command) -> list[int | None]:
    """Send a command, log the other ranks' new warnings, and return the signals that they got."""
    replies = ranks.exchange(command)[1:]
    for _, messages in replies:
        for message in messages:
            if message not in _warnings.messages:
                log.warning("%s", message)
    return [signal for signal, _ in replies]


def _serve(group: RankGroup) -> None:
    """Follow rank 0. If the run fails, it is rank 0 that says why, unless it is the one lost."""
    cause = ""
    try:
        wait_until(lambda: group.read("plan") or group.read("exit code"), MEETING_SECONDS)
        if plan := group.read("plan"):
            _follow(group, *json.loads(plan))
            group.store.add("left", 1)
            return
    except Exception as error:
        kind = "" if isinstance(error, RunError | UserError) else f"{type(error).__name__}: "
        cause = LEADER_LOST
        with suppress(RuntimeError):
            cause = group.blame(f"Rank {group.rank} failed. {kind}{error}")
    finally:
        ranks.group = None
        group.leave()
    code = None
    with suppress(RuntimeError):  # torchrun would end rank 0 early if this one left before it.
        wait_until(lambda: group.read("exit code"), GRACE_SECONDS)
        code = group.read("exit code")
        group.store.add("left", 1)
    if code is None:
        print(f"error: {cause or LEADER_LOST} The last checkpoint is intact.", file=sys.stderr)
    if code != "0":
        sys.exit(int(code or 1))


def _follow(
    group: RankGroup, values: State, from_step: int | None, environment: dict[str, str]
) -> None:
    os.environ.update(environment)
    config = RunConfig.from_dict(values, trusted=True)  # Rank 0 has checked whom to trust.
    _connect(group, config)
    with ExitStack() as cleanup:
        cleanup.enter_context(machine.using_threads(config.threads))
        stop = cleanup.enter_context(StopRequest(Path()))
        learner = Learner(config, cleanup, from_step)
        if from_step is not None:
            learner.take_state(ranks.scatter(None))
        while (command := ranks.exchange((stop.signal, _warnings.take()))[0]).work != "end":
            if command.work == "iterate":
                learner.iterate(command.steps)
            else:
                ranks.gather(map_leaves(learner.state_dict(), lambda values: values.cpu()))


def _connect(group: RankGroup, config: RunConfig) -> None:
    group.connect(config.rank_timeout, on_gpu=machine.choose_device(config.device).type == "cuda")


def check_division(config: RunConfig, count: int) -> None:
    algo = config.algo
    if count > 1 and not algo.shares_among_ranks:
        raise UserError(
            f"algo={algo.kind} cannot be distributed over {count} ranks: only on-policy algorithms "
            "such as ppo, reppo and opd can. Train it in one process."
        )
    length = getattr(algo, "sequence_length", None) if config.network.recurrent else None
    sizes = {
        "env.num_envs": (config.env.num_envs, count),
        "algo.batch_size": (getattr(algo, "batch_size", None) or 0, count * (length or 1)),
    }
    for key, (size, unit) in sizes.items():
        if count > 1 and size % unit:
            whole = f", in whole sequences of {length} steps" * (unit != count)
            raise UserError(
                f"{key}={size} is the total over all ranks, and does not divide among {count} of "
                f"them{whole}. Make it a multiple of {unit}."
            )
