"""Stored runs, as an agent that learns from one sees them."""

from dataclasses import replace
from pathlib import Path

from rl_runner.interfaces import State, TaskSpec
from rl_runner.run.checkpoints.format import spec_from_json, spec_to_json
from rl_runner.run.checkpoints.trust import UNUSED_BY_POLICY, check_trust
from rl_runner.run.config import RunConfig
from rl_runner.run.output.folder import open_checkpoint


class StoredRuns:
    def __init__(self, config: RunConfig) -> None:
        self.config = config

    def read(self, source: str, prefer: str) -> tuple[State, State]:
        path, checkpoint = open_checkpoint(source, prefer)
        spec = spec_to_json(checkpoint.spec)
        return {"path": str(path), "config": checkpoint.config, "spec": spec}, checkpoint.state

    def rebuild(self, description: State) -> tuple[RunConfig, TaskSpec]:
        path, values = Path(description["path"]), description["config"]
        check_trust(path, values, self.config.trust, unused=UNUSED_BY_POLICY)
        config = RunConfig.from_dict(values, trusted=True)
        return config, replace(spec_from_json(description["spec"]), encoder=config.encoder)
