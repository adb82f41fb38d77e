"""summary.json: how a run stands, what it scored, and where it ran."""

from typing import Any

import torch

from rl_runner.backends import machine, ranks
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.clock import Clock
from rl_runner.run.plan import Plan

TIMES = ("steps", "seconds", "training_seconds", "startup_seconds", "steps_per_second")


class Summary:
    def __init__(self, plan: Plan) -> None:
        self.folder, self.commands = plan.folder, [plan.command]
        self.git = machine.git_state()  # It is read now, because a task may change folder.
        self.scores: dict[str, Any] = {"eval": None, "eval_steps": None}
        self.machine: dict[str, Any] = {}
        if plan.checkpoint:
            self.commands[:0] = plan.checkpoint.state["commands"]
            self.scores |= _earlier_scores(self.folder.read_summary())

    def describe_machine(self, device: torch.device) -> None:
        hardware = machine.hardware(device) | {"ranks": ranks.count()}
        self.machine = {"git": self.git, "versions": machine.versions(), "hardware": hardware}

    def write(
        self, status: str, clock: Clock, best: Checkpoint | None, **more: Any
    ) -> dict[str, Any]:
        summary = {
            "status": status,
            **{name: getattr(clock, name) for name in TIMES},
            "best_steps": best.steps if best else None,
            "selection_score": best.score if best else None,
            **clock.glitches,
            **more,
            **self.scores,
            "command": self.commands[0],
            "resumed_with": self.commands[1:],
            **self.machine,
        }
        self.folder.write_summary(summary)
        return summary


def _earlier_scores(summary: dict[str, Any]) -> dict[str, Any]:
    """Pick the evaluations out of a summary. They stand until the resumed run has new ones."""
    scores = {k: v for k, v in summary.items() if isinstance(v, dict) and "score" in v}
    steps = summary.get("eval_steps", summary.get("best_steps"))
    return scores | {"eval_steps": steps} if scores else {}
