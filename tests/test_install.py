"""The package works from any folder once it is installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY, SMALL_PPO

PARTS = ("pyproject.toml", "README.md", "conf", "rl_runner")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def build_wheel(source):
    """Build by way of the sdist, as an index would."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source)
    return next(Path("dist").glob("*.whl"))


def commit(source):
    git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *arguments)
    return f"git+{source.resolve().as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("publish", [build_wheel, commit])
def test_both_commands_work_when_installed(publish):
    source, site = Path("source"), Path("site").resolve()
    source.mkdir()
    for name in PARTS:
        if (REPOSITORY / name).is_dir():
            shutil.copytree(REPOSITORY / name, source / name, ignore=lambda *_: ["__pycache__"])
        else:
            shutil.copy(REPOSITORY / name, source)
    options = "--no-index", "--no-deps", "--no-build-isolation", "--target", site
    run(sys.executable, "-m", "pip", "install", *options, publish(source))
    shutil.rmtree(source)

    installed = {"env": os.environ | {"PYTHONPATH": str(site)}}
    where = "from rl_runner.cli.locations import CONF; print(CONF)"
    assert run(sys.executable, "-c", where, **installed).strip() == str(site / "rl_runner/conf")
    task = f"algo=ppo env=cartpole {SMALL_PPO} algo.fused=false out=run".split()
    run(site / "bin/rl-train", *task, **installed)
    printed = run(site / "bin/rl-eval", "checkpoint=run", "episodes=2", "format=json", **installed)
    assert json.loads(printed)["episodes"] == 2
