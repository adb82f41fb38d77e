"""Sweeps: their table, their failures, running them again, and Hydra's plug-ins."""

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import psutil
import pytest
import yaml
from hydra.errors import MissingConfigException

from rl_runner.cli import compose
from rl_runner.cli.compose import _unknown_choice
from rl_runner.run.config import changed
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.run.training import Run
from tests.helpers import (
    SMALL_PPO,
    TINY_DRONE,
    assert_same_tensors,
    config_of,
    policy_of,
    start_training,
    summary_of,
    toy,
    wait_until,
)

MATCH = f"algo=ppo {toy('Match')} {SMALL_PPO} eval.every=0"


@pytest.mark.slow
def test_each_job_has_a_folder_and_the_table_ranks_settings_over_seeds(sweep):
    ending = sweep(f"{MATCH} seed=0,1 algo.learning_rate=1e-9,0.02")
    assert (ending.code, "error" in ending.err) == (0, False)
    configs = [config_of(folder) for folder in sorted(Path("outputs").glob("*/*/"))]
    jobs = [(config["seed"], config["algo"]["learning_rate"]) for config in configs]
    assert jobs == [(0, 1e-9), (0, 0.02), (1, 1e-9), (1, 0.02)]
    first, second = (line.split() for line in ending.out.splitlines() if line.lstrip()[:1] == "#")
    assert (first[1], *first[-2:]) == ("1", "2", "algo.learning_rate=0.02")
    assert second[-1] == "algo.learning_rate=1e-09"
    assert "Too few seeds" in ending.out
    assert "Job 3 of 4 | step 128/512" in ending.out


def test_a_grid_can_come_from_the_sweepers_params(sweep):
    Path("mine/grid").mkdir(parents=True)
    grid = "# @package _global_\nhydra: {sweeper: {params: {seed: '3,4'}}}"
    Path("mine/grid/seeds.yaml").write_text(grid)
    assert sweep(f"--config-dir mine {MATCH} +grid=seeds out=s").code == 0
    assert [config_of(folder)["seed"] for folder in sorted(Path("s").glob("*/"))] == [3, 4]


@pytest.mark.slow
def test_a_failed_job_is_listed_and_the_rest_go_on(sweep):
    ending = sweep(f"{MATCH} +env.kwargs.worth=nan,1 env.id=tests.tasks:Match-v0,Nowhere-v0 out=s")
    assert ending.code == 1
    assert f"{Path('s/0')} (failed). The run failed after step 0. The reward" in ending.err
    assert f"{Path('s/2')} (failed). Unknown env.id=Nowhere-v0" in ending.err
    assert ending.err.endswith("error: 3 of 4 jobs failed.\n")
    assert summary_of("s/1")["status"] == "finished"


@pytest.mark.slow
def test_the_same_sweep_again_skips_and_resumes_but_overwrites_nothing(sweep, monkeypatch):
    jobs = f"{TINY_DRONE} seed=0,1,2"
    sweep(f"{jobs} out=whole")
    count = Run.count_episodes

    def stop_in_the_second_job(run, iteration):
        if (run.config.seed, run.clock.steps) == (1, 256):
            signal.raise_signal(signal.SIGTERM)
        return count(run, iteration)

    monkeypatch.setattr(Run, "count_episodes", stop_in_the_second_job)
    stopped = sweep(f"{jobs} hydra.sweep.dir=first")
    assert (stopped.code, summary_of("first/1")["status"]) == (143, "interrupted")
    assert "run the same command with" in stopped.out
    shutil.move("first", "moved")
    untouched = Path("moved/0/summary.json").stat().st_mtime_ns

    refused = sweep(f"{jobs} algo.gamma=0.5 hydra.sweep.dir=moved")
    assert (refused.code, Path("moved/2").exists()) == (2, False)
    assert f"{Path('moved/0')} already holds a run with algo.gamma=" in refused.err
    assert sweep(f"{jobs} hydra.sweep.dir=moved").code == 0
    assert Path("moved/0/summary.json").stat().st_mtime_ns == untouched
    assert "Resuming from step 256" in Path("moved/1/train.log").read_text()
    for job in "012":
        assert_same_tensors(policy_of(f"moved/{job}"), policy_of(f"whole/{job}"))


@pytest.mark.posix
def test_a_job_is_saved_before_the_launcher_requeues_it(sweep, monkeypatch):
    seen, count = [], Run.count_episodes

    def requeue(*_):
        seen.append((summary_of("s/0")["status"], summary_of("s/0")["steps"]))
        sys.exit(-1)

    def warn(run, iteration):
        signal.raise_signal(signal.SIGUSR2)
        return count(run, iteration)

    monkeypatch.setattr(Run, "count_episodes", warn)
    before = signal.signal(signal.SIGUSR2, requeue)
    try:
        assert sweep(f"{MATCH} out=s").code == -1
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert seen == [("interrupted", 128)]


@pytest.mark.slow
def test_joblib_shares_out_the_cores_and_gives_the_weights_of_single_runs(drone_run):
    workers = "env.vectorize=subproc env.workers=1"
    launcher = "hydra/launcher=joblib hydra.launcher.n_jobs=2"
    process = start_training(
        f"--multirun {launcher} {TINY_DRONE} {workers} seed=0,1 device=cpu out=s"
    )
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert "Job 2 of 2 | step 128" in out
    assert summary_of("s/1")["hardware"]["threads"] <= max(os.cpu_count() // 2, 1)
    assert_same_tensors(policy_of("s/0"), policy_of(drone_run))


def test_hydras_keys_do_not_move_a_sweep_and_a_users_file_wins_in_it(sweep):
    Path("mine/algo").mkdir(parents=True)
    Path("mine/algo/ppo.yaml").write_text("gamma: 0.5")
    folders = "hydra.job.chdir=true out=sw hydra.sweep.subdir=seed${seed}"
    ending = sweep(f"--config-dir mine {MATCH} seed=3 {folders}")
    assert (ending.code, config_of("sw/seed3")["algo"]["gamma"]) == (0, 0.5)
    assert "hydra.job.chdir is not applied" in ending.err


@pytest.mark.slow
def test_a_pruned_or_damaged_job_does_not_stop_the_rest(sweep):
    sweep(f"{MATCH} seed=0,1,2 out=s")
    for job in "02":
        for path in Path(f"s/{job}/checkpoints").glob("[ls]*"):
            path.unlink()
    Path("s/1/checkpoints/last.safetensors").write_bytes(b"torn")
    for job in "12":
        summary = summary_of(f"s/{job}") | {"status": "running"}
        Path(f"s/{job}/summary.json").write_text(json.dumps(summary))
    ending = sweep(f"{MATCH} seed=0,1,2,3 out=s")
    assert (ending.code, summary_of("s/3")["status"]) == (1, "finished")
    assert f"{Path('s/0')} has already finished" in ending.out
    assert all(words in ending.err for words in ("is damaged", "cannot be resumed", "2 of 4 jobs"))


@pytest.mark.slow
def test_a_job_keeps_its_settings_when_presets_change_but_not_when_the_user_does(
    sweep, monkeypatch
):
    Path("mine/algo").mkdir(parents=True)
    Path("mine/algo/ppo.yaml").write_text("gamma: 0.5")
    jobs = f"--config-dir mine {MATCH} out=s"
    sweep(f"{jobs} algo.vf_coef=0.3 seed=0")
    Path("s/0/summary.json").unlink()
    before, presets = config_of("s/0"), compose.preset_settings
    retuned = {"algo": {"clip_range": 0.123}}
    monkeypatch.setattr(compose, "preset_settings", lambda *key: changed(presets(*key), retuned))
    assert sweep(f"{jobs} algo.vf_coef=3e-1 seed=0,1").code == 0
    assert (config_of("s/0"), config_of("s/1")["algo"]["clip_range"]) == (before, 0.123)

    assert "algo.vf_coef=0.3" in sweep(f"{jobs} algo.vf_coef=0.4 seed=0").err
    assert sweep(f"{jobs} seed=0").code == 2
    Path("mine/algo/ppo.yaml").write_text("gamma: 0.6")
    assert "algo.gamma=0.5" in sweep(f"{jobs} algo.vf_coef=0.3 seed=0").err


def test_a_recorded_job_cannot_name_code_that_the_user_did_not(sweep):
    sweep(f"{MATCH} out=s")
    config = changed(config_of("s/0"), {"env": {"id": "stranger:Task-v0"}})
    Path("s/0/config.yaml").write_text(yaml.safe_dump(config))
    assert "add trust=true" in sweep(f"{MATCH} out=s").err


def start_long_job(overrides):
    """Return a sweep whose first job trains without end, and that job's process."""
    process = start_training(
        f"--multirun {MATCH} steps=1e9,128 checkpoint.keep=0 {overrides} out=s"
    )
    lock = Path("s/0/.lock").absolute()
    wait_until(lock.with_name("metrics.csv").exists, seconds=300)
    family = psutil.Process(process.pid).children(recursive=True)
    return process, next(p for p in family if str(lock) in [file.path for file in p.open_files()])


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("launcher", ["", "hydra/launcher=joblib hydra.launcher.n_jobs=2"])
def test_a_killed_job_does_not_stop_the_rest(launcher):
    process, job = start_long_job(launcher)
    job.kill()
    _, err = process.communicate()
    assert (process.returncode, summary_of("s/1")["status"]) == (1, "finished")
    assert "/s/0 (failed). Its process died" in err


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(("send", "number"), [("kill", signal.SIGTERM), ("killpg", signal.SIGINT)])
def test_a_signal_to_a_sweep_saves_its_job_and_stops_it(send, number):
    process, job = start_long_job("")
    getattr(os, send)(process.pid, number)
    _, err = process.communicate()
    assert (process.returncode, summary_of("s/0")["status"]) == (128 + number, "interrupted")
    assert ("Traceback" in err, Path("s/1").exists(), job.is_running()) == (False, False, False)


@pytest.mark.slow
def test_ctrl_c_saves_a_sweeps_job_with_no_signal_between_processes(command):
    def press_ctrl_c():
        log = Path("s/0/metrics.csv")
        wait_until(lambda: log.exists() and log.read_text().count("\n") > 2, seconds=300)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=press_ctrl_c, daemon=True).start()
    ending = command("rl-train", "--multirun", *MATCH.split(), "steps=1e9,128", "out=s")
    summary = summary_of("s/0")
    assert (ending.code, summary["status"], Path("s/1").exists()) == (130, "interrupted", False)
    assert open_checkpoint("s/0", "last")[1].steps == summary["steps"] > 0


def test_a_missing_plug_in_gives_the_install_command():
    missing = MissingConfigException("", "hydra/launcher/submitit_slurm", ["basic"])
    assert 'pip install ".[slurm]"' in str(_unknown_choice(missing))
