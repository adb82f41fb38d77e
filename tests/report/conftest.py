import json
import shutil
from pathlib import Path

import pytest
import yaml

from rl_runner.run.config import changed


@pytest.fixture
def copy(drone_run):
    """Copy one real run, with its settings, command, score and evaluation curve edited."""

    def make(path, score, status="finished", typed=None, curve=None, **changes):
        shutil.copytree(drone_run, path, ignore=shutil.ignore_patterns("*.safetensors"))
        config, summary = Path(path, "config.yaml"), Path(path, "summary.json")
        changes = changed({"algo": {"gamma": 0.9}, "env": {"wind_scale": 10}}, changes)
        config.write_text(yaml.safe_dump(changed(yaml.safe_load(config.read_text()), changes)))
        edits = {"status": status, "eval": {"score": score}}
        edits |= {"command": f"rl-train {typed}"} if typed else {}
        summary.write_text(json.dumps(changed(json.loads(summary.read_text()), edits)))
        if curve:
            rows = [f"{100 * step},1,{value}" for step, value in enumerate(curve, start=1)]
            header = "step,time/steps_per_second,eval/score"
            Path(path, "metrics.csv").write_text("\n".join([header, *rows, ""]))

    return make
