"""The oldest versions that pyproject.toml allows do work together."""

import json
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.helpers import REPOSITORY, TINY_DRONE, summary_of


def minimum(line):
    requirement = Requirement(line)
    if requirement.name == "torch":
        # It stays at the installed version, because any other is a download of several gigabytes.
        return f"torch=={Version(version('torch')).public}"
    (lowest,) = (rule.version for rule in requirement.specifier if rule.operator == ">=")
    return f"{requirement.name}=={lowest}"


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="some minimums have no newer wheels")
def test_the_commands_work_on_the_minimum_versions(monkeypatch):
    def run(program, *arguments):
        command = [Path("venv/bin", program), *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["export"]]
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    run("pip", "install", "--quiet", "--no-compile", REPOSITORY, *map(minimum, wanted))

    jobs = {
        "drone": TINY_DRONE,
        "discrete": "algo=dqn env=cartpole algo.learning_starts=100 steps=512 eval.episodes=2",
    }
    for name, overrides in jobs.items():
        run("rl-train", *overrides.split(), "threads=1", f"out=runs/{name}")
        run("rl-train", f"resume=runs/{name}", "steps=2048")
        assert summary_of(f"runs/{name}")["steps"] >= 2048
        printed = run("rl-eval", f"checkpoint=runs/{name}", "episodes=2", "format=json")
        assert json.loads(printed)["episodes"] == 2
        assert "Wrote" in run("rl-export", f"checkpoint=runs/{name}", f"out={name}.onnx")
    assert f"gymnasium>={summary_of('runs/drone')['versions']['gymnasium']}" in wanted
    run("rl-report", "runs")
    assert "drone3d" in Path("report.html").read_text("utf-8")
    assert "eval/score" in run("tensorboard", "--inspect", "--logdir", "runs/drone")
