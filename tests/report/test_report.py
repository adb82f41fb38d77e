"""rl-report, on copies of one real run with their settings and scores edited."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from rl_runner.report.runs import read_runs
from rl_runner.run.config import changed
from tests.helpers import TINY_SPECTRUM, train


@pytest.fixture
def copy(drone_run):
    def make(path, score, status="finished", **changes):
        shutil.copytree(drone_run, path, ignore=shutil.ignore_patterns("*.safetensors"))
        config, summary = Path(path, "config.yaml"), Path(path, "summary.json")
        changes = changed({"algo": {"gamma": 0.9}, "env": {"wind_scale": 10}}, changes)
        config.write_text(yaml.safe_dump(changed(yaml.safe_load(config.read_text()), changes)))
        edits = {"status": status, "eval": {"score": score}}
        summary.write_text(json.dumps(changed(json.loads(summary.read_text()), edits)))

    return make


def table():
    return list(csv.DictReader(Path("table.csv").read_text().splitlines()))


def test_seeds_are_grouped_tasks_kept_apart_and_bad_runs_marked(command, copy):
    for seed, score in enumerate([9, -50, 3, 3, 1000]):
        copy(f"runs/a/{seed}", score, seed=seed, threads=1 + seed)
        copy(f"runs/b/{seed}", 4 + seed, seed=seed, algo={"gamma": 0.5})
    copy("runs/repeat", 1e6, seed=0)
    copy("runs/windy", 2, env={"wind_scale": 20})
    copy("runs/stopped", 1e6, "interrupted", seed=7)
    copy("runs/broken", 1e6, seed=8)
    Path("runs/broken/summary.json").write_text('{"status": "fini')
    Path("runs/a/1/metrics.csv").write_text("step,time/seconds,eval/score\n1,2,x\n")

    ending = command("rl-report", "runs", "runs/a", "--out", "pages/r.html", "--csv", "table.csv")
    assert ending.code == 0
    columns = ("task", "setting", "iqm", "seeds", "unscored", "beats_best")
    assert [[row[name] for name in columns] for row in table()] == [
        ["drone3d env.wind_scale=10.0", "algo.gamma=0.5", "6.0", "5", "0", ""],
        ["drone3d env.wind_scale=10.0", "algo.gamma=0.9", "5.0", "5", "1", "0.4"],
        ["drone3d env.wind_scale=20.0", "all runs", "2.0", "1", "0", ""],
    ]
    page = Path("pages/r.html").read_text()
    for text in (page, ending.out + ending.err):
        assert text.count("Too few seeds") == 1
        assert all(
            word in text
            for word in ("runs/broken", "damaged", "runs/stopped", "interrupted", "1 runs repeat")
        )
    assert "runs/a/1 has no readable rows in metrics.csv" in ending.err
    assert (page.count("<svg"), "algo.n_steps" in page) == (2, False)
    assert not re.search(r"""<script|<link|(src|href)=["'](?!#)""", page)


def test_a_setting_with_no_score_has_no_rank_and_the_actions_are_named(command, copy):
    copy("runs/a", 1, eval={"deterministic": False})
    copy("runs/b", None, eval={"deterministic": False}, algo={"gamma": 0.5})
    ending = command("rl-report", "runs", "--csv", "table.csv")
    assert [(row["rank"], row["deterministic"]) for row in table()] == [
        ("1", "False"),
        ("", "False"),
    ]
    for text in (ending.out, Path("report.html").read_text()):
        assert ("with sampled actions" in text, bool(re.search(r"#2\b", text))) == (True, False)


@pytest.mark.parametrize(("column", "seconds"), [("time/training_seconds", [3, 5]), ("x", [2, 4])])
def test_curves_by_seconds_leave_out_start_up(copy, column, seconds):
    copy("run", 1)
    header = f"step;time/seconds;time/steps_per_second;{column};eval/score"
    Path("run/metrics.csv").write_text(f"{header}\n100;40;3;3;7\n200;42;50;5;8\n")
    (run,) = read_runs([Path("run")])
    assert run.curves(["eval/score"])["eval/score"][:, 1].tolist() == seconds


def test_a_stored_config_that_refers_to_itself_is_damaged(copy):
    copy("run", 1)
    Path("run/config.yaml").write_text("env: &env {kwargs: *env}")
    (run,) = read_runs([Path("run")])
    assert (run.status, "refers to itself" in run.problem) == ("damaged", True)


def test_names_from_configs_stay_text(command, copy):
    name = '=cmd|"<script>alert(1)</script>[bold]$x^$'
    copy("one", 1, env={"name": name})
    copy("two", 2, env={"name": name}, init_from="<img src=x>")
    ending = command("rl-report", "one", "two", "--csv", "table.csv")
    page = Path("report.html").read_text()
    assert ("<script" in page, "<img" in page, "&lt;script&gt;" in page) == (False, False, True)
    assert (table()[0]["task"], name in ending.out) == (f"'{name}", True)


@pytest.mark.slow
def test_ways_of_training_share_a_task_and_baselines_stand_beside_them(command):
    for algo in ("iddpg", "co_maddpg"):
        train(f"algo={algo} {TINY_SPECTRUM} out=runs/{algo}")
    command("rl-report", "runs", "--csv", "table.csv")
    assert {(row["task"], row["setting"]) for row in table()} == {
        ("spectrum", "algo.critic=local algo.update_order=simultaneous env.lambda_rule=fixed"),
        ("spectrum", "algo.critic=joint algo.update_order=leader_follower env.lambda_rule=dynamic"),
    }
    assert all(
        f"<th>{name}</th>" in Path("report.html").read_text() for name in ("fairness", "rule")
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "Name the run or sweep folders"),
        ("nowhere", "no folder at nowhere"),
        ("empty", "empty holds no runs"),
        ("broken", "No run can be read"),
        ("broken --out broken/summary.json", "must name a .html"),
    ],
)
def test_a_mistake_gets_one_message_and_no_file(command, arguments, words):
    Path("empty").mkdir()
    Path("broken/checkpoints").mkdir(parents=True)
    ending = command("rl-report", *arguments.split())
    assert (ending.code, list(Path().glob("*.html"))) == (2, [])
    assert words in ending.err
