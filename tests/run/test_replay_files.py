"""A large replay is saved in blocks beside its checkpoints, or left out of them."""

import shutil
from pathlib import Path

import pytest

import rl_runner
from rl_runner import RunError, UserError
from rl_runner.experience import blocks
from rl_runner.run.checkpoints import format as checkpoint_format
from rl_runner.run.checkpoints import replay_files
from rl_runner.run.checkpoints.format import Checkpoint
from tests.helpers import TINY_FLASH_SAC, assert_same_tensors, rows_of, tensors_of, train

RUN = f"{TINY_FLASH_SAC} steps=3072 algo.buffer_size=1500 checkpoint.every=512 eval.every=0 out=run"
STOCK = "algo=dqn env=cartpole preset=none algo.learning_starts=600 eval.episodes=0 out=run"


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4096)


def files():
    return sorted(Path("run/checkpoints/replay").iterdir())


def replay_of(path):
    state = Checkpoint.read(Path(path)).state
    replay_files.read_replay(state, Path(path).parent)
    return state["agent"]["replay"]


def names_in(path):
    tables = replay_files._tables(Checkpoint.read(Path(path)).state)
    return {name for table in tables for name in table.values()}


@pytest.mark.slow
def test_every_kept_checkpoint_resumes_exactly_and_no_other_file_stays():
    train(f"{RUN} checkpoint.keep=3")
    kept = sorted(Path("run/checkpoints").glob("step-*"))
    assert {path.stem for path in files()} == set().union(*map(names_in, kept)) != set()
    for checkpoint in kept[:-1]:
        shutil.copytree("run", checkpoint.stem)
        train(f"resume={checkpoint.stem}/checkpoints/{checkpoint.name}")
        assert_same_tensors(tensors_of(checkpoint.stem), tensors_of("run"))
        assert names_in(f"{checkpoint.stem}/checkpoints/last.safetensors") == names_in(kept[-1])


def test_a_save_writes_little_more_than_the_new_steps(monkeypatch):
    written, write = [], replay_files.write_atomically
    monkeypatch.setattr(replay_files, "write_atomically", lambda *a: (written.append(a), write(*a)))
    train(f"{RUN} algo.buffer_size=9000 steps=5120 checkpoint.keep=0")
    # Ten saves that each wrote the whole replay would come to 5.5 times its final size.
    assert len(files()) < len(written) < 1.6 * len(files())


@pytest.mark.slow
def test_a_save_that_dies_between_its_blocks_and_its_checkpoint_loses_nothing(monkeypatch):
    train(RUN.replace("out=run", "out=whole"))
    write = checkpoint_format.write_atomically

    def dying(path, *parts):
        if path.name == "last.safetensors" and b'\\"steps\\": 2688,' in parts[1]:
            raise OSError(28, "No space left on device")
        write(path, *parts)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_format, "write_atomically", dying)
        with pytest.raises(RunError, match="step 2048 is intact"):
            train(f"{RUN} checkpoint.keep=0")
    Path("run/checkpoints/replay/.left.safetensors.partial").touch()
    train("resume=run")
    assert_same_tensors(tensors_of("run"), tensors_of("whole"))
    assert {path.stem for path in files()} == names_in("whole/checkpoints/last.safetensors")


@pytest.mark.parametrize("damage", ["missing", "cut", "flipped"])
@pytest.mark.slow
def test_a_damaged_block_stops_only_an_exact_resume(damage):
    train(f"{RUN} steps=1024 checkpoint.keep=0")
    path, content = files()[0], files()[0].read_bytes()
    path.write_bytes(content[:-1] + (b"" if damage == "cut" else bytes([content[-1] ^ 1])))
    if damage == "missing":
        path.unlink()
    assert rl_runner.evaluate("run/checkpoints/last.safetensors", episodes=1, baselines=False)
    with pytest.raises(UserError, match=f"{path.name} holds part of the run's replay"):
        train("resume=run steps=1536")
    assert train("resume=run steps=1536 checkpoint.replay=false")["status"] == "finished"
    assert files() == []


def test_a_run_without_its_replay_refills_it_by_the_policy_and_says_so():
    train(f"{RUN} steps=1024 algo.learning_starts=600 checkpoint.replay=false")
    assert not any("replay" in name for name in tensors_of("run"))
    train("resume=run steps=2048 checkpoint.replay=true")
    assert "this resume is not exact" in Path("run/train.log").read_text()
    rows = rows_of("run")
    assert [row["step"] for row in rows if not row["train/updates"]] == [512, 640, 1536, 1664]
    assert tensors_of("run", f"step-{1536:012d}")["agent/collector/state"].any()  # It holds noise.


@pytest.mark.slow
def test_a_stock_replay_is_saved_in_blocks_or_left_out():
    train(f"{STOCK} steps=1000")
    before = replay_of("run/checkpoints/last.safetensors")["observations"]["blocks"]["0"].clone()
    train("resume=run steps=1400")
    assert replay_of("run/checkpoints/last.safetensors")["observations"]["blocks"]["0"].equal(
        before
    )

    train("resume=run steps=1600 checkpoint.replay=false checkpoint.keep=0")
    assert files() == []
    counts = []
    for steps in (1600, 2000, 2600):
        train(f"resume=run steps={steps}" + (" checkpoint.replay=true" if counts else ""))
        state = Checkpoint.read(Path("run/checkpoints/last.safetensors")).state
        counts.append(state["agent"]["counters"]["_n_updates"])
    assert 0 < counts[0] == counts[1] < counts[2]
    assert "this resume is not exact" in Path("run/train.log").read_text()
