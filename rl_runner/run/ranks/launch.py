"""Which of a run's processes this is, according to torchrun or Slurm."""

import os
import subprocess
from typing import NamedTuple

from rl_runner.errors import UserError

FIRST_PORT, PORTS = 12_000, 20_000  # These lie below the ports that the system hands out.


class Launch(NamedTuple):
    rank: int
    size: int  # This is the number of ranks.
    local_rank: int  # This counts only the ranks on this machine.
    address: str  # This is the HOST:PORT at which the ranks meet.


def by_torchrun() -> Launch | None:
    """Return None unless this is one of several processes."""
    count = _number("WORLD_SIZE")
    if count < 2 or not {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        return None
    address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    return Launch(_number("RANK"), count, _number("LOCAL_RANK"), address)


def by_slurm() -> Launch | None:
    """Return None unless `srun` started this as one of several tasks."""
    count = _number("SLURM_STEP_NUM_TASKS")
    if count < 2:
        return None
    # Two steps that share a node must not meet each other's tasks.
    port = FIRST_PORT + (97 * _number("SLURM_JOB_ID") + _number("SLURM_STEP_ID")) % PORTS
    address = f"{os.environ.get('MASTER_ADDR') or _first_node()}:{_number('MASTER_PORT') or port}"
    return Launch(_number("SLURM_PROCID"), count, _number("SLURM_LOCALID"), address)


def _first_node() -> str:
    if _number("SLURM_STEP_NUM_NODES") < 2:
        return "127.0.0.1"
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    try:
        return subprocess.check_output(command, text=True).split()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(
            f"scontrol cannot name the first node ({error}). Set MASTER_ADDR."
        ) from None


def _number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0
