"""A run that is killed again and again, often during a save, must end as an unbroken one."""

import random
import time
from pathlib import Path

import pytest

from rl_runner.run.checkpoints.format import Checkpoint
from tests.helpers import TINY_DRONE, start_training, train, wait_until
from tests.run.test_resume import assert_same_run

KILLS = 10
RUN = f"{TINY_DRONE} steps=25600 checkpoint.every=1 eval.every=2560"


def kill_once(overrides, delay, during_save):
    started = time.time_ns()

    def is_new(pattern):
        assert process.poll() is None, process.stderr.read()
        try:
            return any(path.stat().st_mtime_ns > started for path in Path("run").glob(pattern))
        except FileNotFoundError:  # The run has renamed it meanwhile.
            return False

    with start_training(overrides) as process:
        try:
            wait_until(lambda: is_new("checkpoints/last.safetensors"))
            time.sleep(delay)
            while during_save and not is_new("checkpoints/.*.partial"):
                pass  # A save is too short to sleep through.
        finally:
            process.kill()


@pytest.mark.slow
def test_every_checkpoint_loads_after_each_kill_and_nothing_is_lost():
    chance = random.Random(0)
    for kill in range(KILLS):
        overrides = "resume=run" if kill else f"threads=1 device=cpu {RUN} out=run"
        kill_once(overrides, chance.uniform(0, 0.1), during_save=kill % 2 == 1)
        paths = Path("run").glob("checkpoints/*.safetensors")
        assert max(Checkpoint.read(path).steps for path in paths) < 25600
    train("resume=run")
    assert_same_run("run", train(f"{RUN} out=unbroken")["out"])
    assert not list(Path("run").rglob("*.partial"))
