"""Brings a run's own keys, and self-play's pool, from formats 1 and 2 to format 3."""

from typing import Any

import torch


def upgrade_config(config: dict[str, Any]) -> None:
    config.setdefault("encoder", {"kind": "strided"})  # It was the only one.


def upgrade_state(contents: dict[str, Any]) -> None:
    """A pool once had one opponent for all games. Each game now draws its own as it resumes."""
    collector = contents["state"].get("agent", {}).get("collector") or {}
    rival = collector.get("simulator", {}).get("rival") or {}
    if "pool" in rival:
        rival.setdefault("drawn", torch.full((len(rival["state"]),), -1))
        rival.setdefault("retired", {})
