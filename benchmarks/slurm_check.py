"""On a real one-node Slurm, jobs that are requeued in mid-run must end as unbroken ones do."""

import getpass
import json
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch
from safetensors.torch import load_file

from benchmarks.runs import command, new_folder, print_table

JOB = "algo=ppo_ltc env=drone3d steps=4e5 threads=1"
TIME_LIMIT, PRE_EMPTION = ["scancel", "--signal=USR2"], ["scontrol", "requeue"]
CASES = ((TIME_LIMIT, 1), (PRE_EMPTION, 1), (TIME_LIMIT, 2))  # Each has its number of tasks.
CONFIG = """\
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=2000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def ask(*arguments: str) -> str:
    return subprocess.run(arguments, capture_output=True, text=True, check=False).stdout.strip()


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}.")
        time.sleep(0.2)


@contextmanager
def cluster() -> Iterator[None]:
    """It listens on loopback only, and keeps all its files in one scratch folder."""
    folder, host = new_folder(), socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(
        CONFIG.format(host=host, user=getpass.getuser(), folder=folder)
    )
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    files = {
        "key-file": "key",
        "socket": "sock",
        "pid-file": "pid",
        "log-file": "log",
        "seed-file": "seed",
    }
    munge = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
    try:
        subprocess.check_call(["mungekey", "--create", f"--keyfile={folder}/munge.key"])
        for daemon in (["munged", "--force", *munge], ["slurmctld"], ["slurmd"]):
            subprocess.check_call(daemon)
        wait_for("an idle node", lambda: "idle" in ask("sinfo"))
        yield
    finally:
        ask("scancel", "--partition=main")
        pid_files = sorted(folder.glob("*.pid"), reverse=True)
        daemons = [psutil.Process(int(path.read_text())) for path in pid_files]
        for process in daemons:
            process.terminate()
        psutil.wait_procs(daemons, timeout=10)  # They write to the folder as they end.


def summary(folder: Path) -> dict:
    path = folder / "summary.json"
    return json.loads(path.read_text()) if path.exists() else {"steps": 0}


def requeue(folder: Path, name: str, fate: list[str]) -> int:
    """Returns the step that the job had saved when it left its node."""
    wait_for("a job to be under way", lambda: summary(folder)["steps"])
    subprocess.check_call([*fate, name])
    wait_for("the requeue", lambda: ask("squeue", "-h", "-j", name, "-o", "%T") == "PENDING")
    stopped = summary(folder)
    ask("scontrol", "update", f"JobId={name}", "StartTime=now")  # Otherwise it waits two minutes.
    return stopped["steps"] * (stopped["status"] == "interrupted")


def main() -> None:
    rows = []
    with cluster():
        for seed, (fate, tasks) in enumerate(CASES):
            out, unbroken, job = new_folder(), new_folder(), f"{JOB} device=cpu seed={seed}"
            slurm = f"hydra/launcher=submitit_slurm hydra.launcher.tasks_per_node={tasks}"
            sweep = f"--multirun {slurm} {job} out={out}"
            with subprocess.Popen(command("train", sweep), stdout=sys.stderr) as launcher:
                try:
                    wait_for("a job", lambda: ask("squeue", "-h"))
                    saved = requeue(out / "0", ask("squeue", "-h", "-o", "%i"), fate)
                    code = launcher.wait(600)
                finally:
                    launcher.kill()
            srun = f"srun --ntasks {tasks} {sys.executable} -m rl_runner {job} out={unbroken}"
            subprocess.check_call(shlex.split(srun), stdout=sys.stderr)
            these, those = (
                load_file(run / "checkpoints/last.safetensors") for run in (out / "0", unbroken)
            )
            same = all(torch.equal(these[name], those[name]) for name in those)
            ranks = summary(out / "0")["hardware"]["ranks"]
            met = same and not code and 0 < saved < summary(unbroken)["steps"] and ranks == tasks
            rows.append([f"`{' '.join(fate)}`", ranks, saved, code, len(those), bool(met)])
    columns = ["Sent", "Ranks", "Saved at step", "Sweep's exit code", "Tensors", "All as unbroken"]
    print_table(columns, rows)
    sys.exit(not all(row[-1] for row in rows))


if __name__ == "__main__":
    main()
