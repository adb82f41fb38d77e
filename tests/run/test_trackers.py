"""writer=mlflow and writer=wandb, on local files and with nothing sent anywhere."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import rl_runner
from rl_runner import RunError, UserError
from rl_runner.cli.arguments import plan_training
from rl_runner.run.checkpoints.trust import outside_code
from rl_runner.run.output.trackers import MlflowWriter, WandbWriter
from tests.cli.test_handed_env import Wage, train

SILENCE = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB__DISABLE_META": "true",
    "WANDB__DISABLE_STATS": "true",
    "WANDB__DISABLE_MACHINE_INFO": "true",
}
SETTINGS = {"env.kwargs.length": 4, "seed": 3, "out": "run"}
CONFIG = {"seed": 0, "algo": {"kind": "ppo"}, "network": {"kind": "mlp"}, "env": {"name": "task"}}


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    """Both libraries read these as they are imported, so no test imports one before this."""
    for name, value in SILENCE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))


@pytest.mark.slow
def test_mlflow_has_one_run_through_a_fault_and_a_resume(caplog):
    client = pytest.importorskip("mlflow").MlflowClient()

    def runs():
        return client.search_runs([client.get_experiment_by_name("rl_runner").experiment_id])

    def faulty(run):
        run.metrics["odd[0]"] = 1 / (run.steps - 32)

    with pytest.raises(RunError):
        train(SETTINGS | {"writer": "mlflow"}, env=Wage, callback=faulty)
    assert [run.info.status for run in runs()] == ["FAILED"]
    rl_runner.train({"resume": "run", "steps": 64}, env=Wage)
    (run,) = runs()
    assert (run.info.run_name, run.info.status) == ("ppo_mlp_Wage_seed3", "FINISHED")
    assert (run.data.params["steps"], run.data.tags["resumed.steps"]) == ("32", "64")
    assert (run.data.metrics["final/score"], run.data.metrics["odd_0_"]) == (4, -1 / 16)
    history = client.get_metric_history(run.info.run_id, "rollout/return_mean")
    assert sorted((point.step, point.value) for point in history) == [
        (step, 4) for step in (16, 32, 48, 64)
    ]

    client.delete_run(run.info.run_id)
    rl_runner.train({"resume": "run", "steps": 80}, env=Wage)
    assert "go to a new one" in caplog.text
    assert runs()[0].data.params["steps"] == "80"


@pytest.mark.slow
def test_a_store_that_mlflow_cannot_open_is_refused_before_any_work(monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nowhere:/store")
    with pytest.raises(UserError, match="Check MLFLOW_TRACKING_URI"):
        train(SETTINGS | {"writer": "mlflow"}, env=Wage)
    assert not Path("run").exists()


@pytest.mark.slow
def test_wandb_has_one_id_through_a_resume():
    wandb = pytest.importorskip("wandb")
    try:
        train(SETTINGS | {"writer": "wandb", "writer.offline": True}, env=Wage)
        rl_runner.train({"resume": "run", "steps": 64}, env=Wage)
    finally:
        wandb.teardown()
    records = [r for path in Path("run/wandb").glob("offline-*/*.wandb") for r in records_in(path)]
    runs = {(r.run.run_id, r.run.display_name, r.run.project) for r in records if r.HasField("run")}
    run_id = Path("run/wandb_run_id.txt").read_text().strip()
    assert runs == {(run_id, "ppo_mlp_Wage_seed3", "rl_runner")}
    rows = [values_of(r.history.item) for r in records if r.HasField("history")]
    assert sorted((row["_step"], row["rollout/return_mean"]) for row in rows) == [
        (step, 4) for step in (16, 32, 48, 64)
    ]
    assert 4 in [values_of(r.summary.update).get("final/score") for r in records]


@pytest.mark.slow
def test_wandb_keeps_the_rows_after_a_rewind_and_a_pause_is_no_failure():
    wandb = pytest.importorskip("wandb")
    Path("run").mkdir()
    Path("run/summary.json").write_text('{"status": "paused"}')
    try:
        for steps in ([10, 20, 30], [20, 30, 40]):
            writer = WandbWriter(Path("run"), CONFIG, "test", offline=True)
            for step in steps:
                writer.write(step, {"began": steps[0]})
            writer.close()
    finally:
        wandb.teardown()
    records = [r for path in Path("run/wandb").glob("offline-*/*.wandb") for r in records_in(path)]
    rows = [values_of(r.history.item) for r in records if r.HasField("history")]
    rows = sorted((row["_step"], row["global_step"], row["began"]) for row in rows)
    assert rows == [
        (10, 10, 10),
        (20, 20, 10),
        (30, 30, 10),
        (31, 20, 20),
        (32, 30, 20),
        (40, 40, 20),
    ]
    assert "global_step" in [r.metric.step_metric for r in records]
    assert [r.exit.exit_code for r in records if r.HasField("exit")] == [0, 0]


@pytest.mark.slow
def test_mlflow_keeps_every_odd_name_and_a_pause_is_no_failure():
    client = pytest.importorskip("mlflow").MlflowClient()
    names = ["a/", "a/_", "/a", "a//b", "a/./b", "a/../b", "..a", "", "a. ", "a[0]", "a(0)", "a\n"]
    names += ["x" * 300, "x" * 301]
    Path("run").mkdir()
    Path("run/summary.json").write_text('{"status": "paused"}')
    writer = MlflowWriter(Path("run"), CONFIG | {"odd/": 1}, "test")
    writer.write(1, {name: float(number) for number, name in enumerate(names)})
    writer.close()
    run = client.get_run(writer.run_id)
    assert sorted(run.data.metrics.values()) == list(range(len(names)))
    assert (run.info.status, run.data.tags["status"]) == ("FINISHED", "paused")


def records_in(path):
    """Read W&B's log: a header of 7 bytes, then blocks of 32 KiB that hold parts of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, start, parts = path.read_bytes(), 7, b""
    while start < len(content):
        if (left := -start % 32768) < 7:
            start += left
        size, kind = int.from_bytes(content[start + 4 : start + 6], "little"), content[start + 6]
        parts += content[start + 7 : start + 7 + size]
        start += 7 + size
        if kind in (1, 4):  # This is a whole record, or the last part of one.
            yield Record.FromString(parts)
            parts = b""


def values_of(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_missing_extra_is_named_before_any_work(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    assert find_spec(name) is None
    with pytest.raises(UserError, match=f"writer={name} needs the {name} extra"):
        train(SETTINGS | {"writer": name}, env=Wage)
    assert not Path("run").exists()


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_user_s_own_file_of_that_name_wins(name):
    def writer_with(text):
        Path("mine/writer", f"{name}.yaml").write_text(text)
        return plan_training([f"writer={name}"], "mine").config.to_dict()["writer"]

    Path("mine/writer").mkdir(parents=True)
    own = writer_with("_target_: tests.user_parts.JsonLines\nname: rows")
    assert own == {"_target_": "tests.user_parts.JsonLines", "name": "rows"}
    assert outside_code({"writer": own})
    ours = writer_with("run_name: first")
    assert ours["run_name"] == "first"
    assert ours["_target_"].startswith("rl_runner.")
    assert not outside_code({"writer": ours})
