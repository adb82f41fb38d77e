"""What MiniGrid, MinAtar, POPGym and Gymnasium-Robotics need before an id alone works."""

import sys
from importlib import import_module
from typing import Any

import gymnasium
from gymnasium.spaces import Dict
from gymnasium.wrappers import FilterObservation

from rl_runner.errors import require_extra

ROBOTICS = ("PointMaze_", "AntMaze_", "Fetch", "HandReach", "HandManipulate", "AdroitHand")


def register_family(task_id: str) -> None:
    """Register the ids of the package that this one belongs to, if it is one of those four."""
    if task_id in gymnasium.registry:
        return
    if task_id.startswith(("MiniGrid-", "BabyAI-")):
        require_extra(task_id, "minigrid", "minigrid")
        import_module("minigrid")
    elif task_id.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gymnasium.registry:
        require_extra(task_id, "minatar", "minatar")
        import_module("minatar.gym").register_envs()
    elif task_id.startswith("popgym-"):
        require_extra(task_id, "popgym", "popgym")
        import_module("popgym")
    elif task_id.startswith(ROBOTICS) and "-v" in task_id:
        require_extra(task_id, "robotics", "gymnasium_robotics")
        import_module("gymnasium_robotics")


def without_text(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Drop a MiniGrid mission that never changes, and turn any other into its words' numbers."""
    space, missions = env.observation_space, sys.modules.get("minigrid.core.mission")
    mission: Any = space.spaces.get("mission") if isinstance(space, Dict) else None
    if not (missions and isinstance(space, Dict) and isinstance(mission, missions.MissionSpace)):
        return env
    # BabyAI's subclass declares no placeholders, although its missions vary.
    if type(mission) is missions.MissionSpace and mission.ordered_placeholders is None:
        return FilterObservation(env, [key for key in space if key != "mission"])
    return import_module("minigrid.wrappers").DictObservationSpaceWrapper(env)
