"""Rewrites the state in a checkpoint of format 1 into format 2."""

from typing import Any

import torch

from rl_runner.experience.store import NONE
from rl_runner.interfaces import State


def from_format_1(state: State, config: dict[str, Any]) -> None:
    """Format 2 names its optimisers, has one store, and keeps an opponent with its task."""
    if "agent" not in state:
        return
    state["runtime"], kind = {}, config["algo"]["kind"]
    agent = state["agent"].get("learner", state["agent"])
    if collector := agent["collector"]:
        collector["episodes"] = collector.pop("tally")
        if "opponent" in state:
            collector["simulator"]["rival"] = state.pop("opponent")
    if "optimizer" in agent:
        agent["optimizers"] = {"policy": agent.pop("optimizer")}
    if count := sum(key.startswith("optimizer_") for key in agent):
        names = {
            "reppo": ["actor", "critic"],
            "sac_discrete": ["actor", "critic_0", "critic_1", "temperature"],
            "maddpg": [f"{role}_{i}" for role in ("actor", "critic") for i in range(count // 2)],
        }[kind]
        agent["optimizers"] = {name: agent.pop(f"optimizer_{i}") for i, name in enumerate(names)}
    if "added" in agent.get("replay", {}):
        agent["replay"] = _as_store(agent["replay"], config["env"]["num_envs"], config["algo"])


def _as_store(replay: State, num_envs: int, algo: dict[str, Any]) -> State:
    """Format 1 kept a flat ring of transitions, each with its own copy of the next observation."""
    old, added, capacity = replay["columns"], replay["added"], algo["buffer_size"]
    if not added:
        return {"added": 0, "columns": {}, "finals": {}}
    # The store holds whole rows. Where the ring held only part of one, newer steps fill it out.
    newest = torch.arange(added - min(added, -(-capacity // num_envs) * num_envs), added)
    order, kept = (newest % capacity).view(-1, num_envs), newest >= added - capacity
    rows = torch.cat([order, order[-1:]])  # The spare row's outcome is never read.
    columns = {name: old[name][rows] for name in ("reward", "terminated")}
    columns["extra.action"] = old["action"][rows]
    next_obs, is_cut = {}, ~kept.view_as(order)
    for name, suffix in {"features": "", "mask": "_mask"}.items():
        if f"observation{suffix}" in old:
            next_obs[name] = old[f"successor{suffix}"][order]
            columns[name] = old[f"observation{suffix}"][rows]
            columns[name][-1] = next_obs[name][-1]
            is_cut |= (columns[name][1:] != next_obs[name]).flatten(2).any(2)
    is_cut[-1] = True  # The next row will be whatever the task shows now.
    is_cut &= ~columns["terminated"][:-1]
    columns["final"] = torch.full(rows.shape, NONE, dtype=torch.int32)
    columns["final"][:-1][is_cut] = torch.arange(int(is_cut.sum()), dtype=torch.int32)
    finals = {name: values[is_cut] for name, values in next_obs.items()}
    if turn := added // num_envs - len(order):  # Each row goes to its place in the new ring.
        columns = {name: column.roll(turn, dims=0) for name, column in columns.items()}
    return {"added": added // num_envs, "columns": columns, "finals": finals}
