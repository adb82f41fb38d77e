"""One run in several processes. They meet on the loopback address only."""

import os
import shlex
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from rl_runner.cli.arguments import plan_training
from rl_runner.errors import RunError, UserError
from rl_runner.run.checkpoints.rank_states import joined_state, split_state
from rl_runner.run.ranks import launch
from rl_runner.run.ranks.followers import check_division
from rl_runner.run.ranks.group import RankGroup, agree_on_prefix
from tests.helpers import (
    REPOSITORY,
    SMALL_PPO,
    TINY_DRONE,
    TINY_EXECUTION,
    assert_same_tensors,
    rows_of,
    summary_of,
    tensors_of,
    train,
    wait_until,
)

PATH = os.pathsep.join([str(REPOSITORY), *sys.path])
VARIABLES = {"PYTHONPATH": PATH, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def start_ranks(overrides, count=2, module="rl_runner"):
    """Start the processes as `srun` would. Nothing ends one when another fails."""
    step = {"SLURM_STEP_NUM_TASKS": str(count), "MASTER_PORT": free_port()}
    command = [sys.executable, "-m", module, *shlex.split(overrides)]
    variables = os.environ | VARIABLES | step
    differing = ("SLURM_PROCID", "TORCHELASTIC_RESTART_COUNT")
    return [
        subprocess.Popen(command, env=variables | dict.fromkeys(differing, str(rank)), **PIPES)
        for rank in range(count)
    ]


def endings(processes):
    """Return each rank's exit code, and all that they printed as errors."""
    try:
        errors = "".join(process.communicate(timeout=200)[1] for process in processes)
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], errors


def run_ranks(*arguments, **keywords):
    codes, errors = endings(start_ranks(*arguments, **keywords))
    assert not any(codes), errors
    return errors


@pytest.mark.slow
def test_two_ranks_give_the_gradient_of_one_process_on_their_joined_batch():
    run_ranks("", module="tests.run.joined_batch")


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 4])
def test_every_rank_gets_the_same_mean_of_a_small_or_a_large_message(count):
    run_ranks("", count, module="tests.run.averaging_rank")


@pytest.mark.slow
def test_torchrun_writes_one_ordinary_run_which_resumes_exactly_or_with_another_count(command):
    job = f"{TINY_DRONE} device=cpu checkpoint.every=256 algo.target_kl=0.01 out=run"
    address = f"--master-addr 127.0.0.1 --master-port {free_port()} --nproc-per-node 2"
    line = f"{sys.executable} -m torch.distributed.run {address} -m rl_runner {job}"
    done = subprocess.run(shlex.split(line), env=os.environ | VARIABLES, check=False, **PIPES)
    assert (done.returncode, done.stdout.count("Finished 512 steps")) == (0, 1), done.stderr
    whole, rows = tensors_of("run"), rows_of("run")
    assert ([row["step"] for row in rows], summary_of("run")["hardware"]["ranks"]) == (
        [128, 256, 384, 512],
        2,
    )
    drones = [whole[f"{rank}agent/collector/observation/features"] for rank in ("", "ranks/1/")]
    assert (len(drones[0]), torch.equal(*drones)) == (4, False)
    assert whole["policy/actor.encoder.parts.0.normalizer.count"] == 512 + 8

    run_ranks("resume=run/checkpoints/step-000000000256.safetensors")
    assert_same_tensors(tensors_of("run"), whole)
    assert rows_of("run") == rows
    assert "from 2 to 1 ranks" in command("rl-train", "resume=run", "steps=640").err
    assert "from 1 to 2 ranks" in run_ranks("resume=run steps=768")
    assert command("rl-eval", "checkpoint=run", "episodes=1").code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [
        f"algo=opd {TINY_EXECUTION}",
        f"algo=reppo env=drone3d {TINY_DRONE}",
        f"algo=mappo env=spectrum {SMALL_PPO} eval.episodes=2",
    ],
    ids=lambda job: job.split()[0],
)
def test_the_other_algorithms_stay_in_step_and_resume_exactly(job):
    run_ranks(f"{job} device=cpu checkpoint.every=128 checkpoint.keep=4 out=run")
    whole = tensors_of("run")
    run_ranks("resume=run/checkpoints/step-000000000128.safetensors")
    assert_same_tensors(tensors_of("run"), whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rank", "sent", "codes", "words"),
    [
        (1, signal.SIGKILL, [1, -9, 1], "Rank 1 died"),
        (0, signal.SIGKILL, [-9, 1, 1], "Rank 0 has died"),
        (2, signal.SIGUSR1, [1, 1, 1], "Rank 2 hung"),
        (1, signal.SIGTERM, [143, 0, 0], ""),
    ],
    ids=["death", "leaders-death", "hang", "stop"],
)
def test_one_ranks_fate_ends_all_and_leaves_a_checkpoint(rank, sent, codes, words):
    sizes = "env.num_envs=6 algo.batch_size=48 eval.episodes=0 steps=1e9 rank_timeout=8"
    job = f"algo=ppo env=cartpole {SMALL_PPO} {sizes} device=cpu out=run"
    processes = start_ranks(job, count=3, module="tests.run.hanging_rank")
    wait_until(lambda: Path("run/metrics.csv").exists() and rows_of("run"), seconds=200)
    processes[rank].send_signal(sent)
    found, errors = endings(processes)
    assert (found, words in errors, "Traceback" in errors) == (codes, True, False), errors
    assert train("resume=run stop.episodes=1")["status"] == "finished"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "words"),
    [("algo=sac env=pendulum", "cannot be distributed"), ("env=gym env.id=No-v0", "No-v0")],
)
def test_a_mistake_is_told_once_and_nothing_is_written(job, words):
    codes, errors = endings(start_ranks(f"{job} out=run"))
    assert (codes, errors.count("error:"), words in errors) == ([2, 2], 1, True), errors
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("env.num_envs=6 algo.n_steps=16", "env.num_envs=6 is the total over all ranks"),
        (
            "env.num_envs=8 algo.batch_size=16",
            "whole sequences of 8 steps. Make it a multiple of 32",
        ),
        ("algo=sac_discrete env=cartpole", "algo=sac_discrete cannot be distributed"),
    ],
)
def test_what_cannot_be_shared_out_is_refused(overrides, words):
    config = plan_training(overrides.split(), None).config
    check_division(config, 1)
    with pytest.raises(UserError, match=words):
        check_division(config, 4)


def test_a_checkpoint_holds_what_ranks_share_once_and_refuses_policies_that_differ():
    def state(rank, weight=1.0):
        agent = {"moments": torch.ones(2), "collector": {"own": torch.tensor(rank), "mask": None}}
        return {"policy": {"weight": torch.tensor(weight)}, "agent": agent, "generators": rank}

    joined = joined_state([state(0), state(1)])
    assert joined["ranks"]["1"]["agent"]["moments"] is None
    torch.testing.assert_close(split_state(joined, 2)[1], state(1))
    with pytest.raises(RunError, match="weight differs between ranks 0 and 1"):
        joined_state([state(0), state(1, weight=2.0)])


def test_a_batch_script_with_several_tasks_is_one_process_until_it_calls_srun(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"})
    assert (launch.by_slurm(), launch.by_torchrun()) == (None, None)


def test_each_attempt_agrees_on_keys_of_its_own_whatever_an_earlier_one_left():
    store = torch.distributed.HashStore()
    store.set("rl_runner/request/1", "rl_runner/a rank that died while it waited")
    prefixes = []
    for _attempt in range(2):
        with ThreadPoolExecutor(3) as pool:
            prefixes.append(set(pool.map(lambda rank: agree_on_prefix(store, rank, 3), range(3))))
    assert [len(each) for each in (*prefixes, prefixes[0] | prefixes[1])] == [1, 1, 2]


def test_more_ranks_than_gpus_are_refused():
    group = RankGroup.__new__(RankGroup)
    group.store, group.count = torch.distributed.HashStore(), 2
    for rank, gpu in enumerate("aba"):
        group.store.set(f"gpu/{rank}", gpu)
    group.check_own_gpus()
    group.count = 3
    with pytest.raises(UserError, match=r"3 ranks have only 2 GPU.*device=cpu"):
        group.check_own_gpus()


@pytest.mark.slow
def test_the_log_has_each_ranks_warnings_once():
    job = f"algo=ppo env=gym env.id=tests.run.warning_task:Warns {SMALL_PPO} eval.episodes=0"
    run_ranks(f"{job} device=cpu out=run")
    log = Path("run/train.log").read_text()
    assert [log.count(words) for words in ("on every rank", "on rank 0", "on rank 1")] == [1, 1, 1]
