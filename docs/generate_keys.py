"""Writes docs/keys.md from the schemas: `make docs`. A test checks that it is current."""

import json
from collections.abc import Iterator
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any

from rl_runner.export.command import ExportConfig
from rl_runner.report.tournament import RatingConfig
from rl_runner.run.config import SCHEMAS, CheckpointConfig, EvalConfig, RunConfig
from rl_runner.run.evaluation.scoring import ScoringConfig
from rl_runner.run.stopping import StopConfig
from rl_runner.run.terminal_game import GameConfig
from rl_runner.search.settings import SearchConfig
from rl_runner.settings import walk

PAGE = Path(__file__).with_name("keys.md")
INTRODUCTION = """\
# Every key

<!-- Written by `make docs` from the schemas. Edit those, not this page. -->

These are the defaults before any [preset](configuration.md#presets). `rl-train --cfg job ...`
prints the values that a command would really use. A key marked * cannot change in a resumed run.
"""


def allowed(limits: dict[str, Any]) -> str:
    signs = {"low": "≥", "above": ">", "high": "≤"}
    bounds = [
        f"{sign} {limits[name]:g}" for name, sign in signs.items() if limits[name] is not None
    ]
    return ", ".join([*(f"`{choice}`" for choice in limits["choices"]), *bounds])


def row(prefix: str, entry: Field[Any], default: Any) -> str:
    notes = entry.metadata
    fixed = notes["fixed"] or (
        prefix.startswith(("env.", "network.", "encoder.")) and not notes["changeable"]
    )
    key = f"`{prefix}{entry.name}`{' *' * fixed}"
    return f"| {key} | `{json.dumps(default)}` | {allowed(notes['limits'])} | {notes['meaning']} |"


def table(title: str, schemas: dict[str, Any]) -> Iterator[str]:
    yield f"## {title}\n\n| Key | Default | Allowed | Meaning |\n|---|---|---|---|"
    for prefix, schema in schemas.items():
        for entry in fields(schema):
            if entry.default_factory is not MISSING and entry.name not in ("kind", "name"):
                default = entry.default_factory()
                if not is_dataclass(default):
                    yield row(prefix, entry, default)
                elif prefix:  # The sections of the whole config have their own prefixes.
                    for _, inner, value in walk(default):
                        yield row(f"{prefix}{entry.name}.", inner, value)
    yield ""


def page() -> str:
    general = {
        "": RunConfig,
        "eval.": EvalConfig,
        "stop.": StopConfig,
        "checkpoint.": CheckpointConfig,
    }
    lines = [INTRODUCTION, *table("rl-train", general), *table("rl-eval", {"": ScoringConfig})]
    lines += table("hydra/sweeper=optuna", {"hydra.sweeper.": SearchConfig})
    lines += table("rl-rate", {"": RatingConfig})
    lines += table("rl-play", {"": GameConfig})
    lines += table("rl-export", {"": ExportConfig})
    for group, kinds in SCHEMAS.items():
        for kind, schema in kinds.items():
            lines += table(f"{group}={kind}", {f"{group}.": schema})
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
