"""The interfaces that the rest of the package, and a user's own parts, meet at."""

from rl_runner.interfaces.agent import Accepts, Agent, AgentConfig, Iteration, Policy
from rl_runner.interfaces.core import Core, CoreConfig, Layout
from rl_runner.interfaces.encoder import Encoder, EncoderConfig
from rl_runner.interfaces.env import (
    BatchedEnv,
    Episodes,
    Metrics,
    NativeTaskConfig,
    Observation,
    Step,
    TaskConfig,
    TaskSpec,
)
from rl_runner.interfaces.games import (
    SELF_PLAY,
    BoardSpec,
    Opponent,
    Positions,
    Rival,
    SelfPlayConfig,
    TwoPlayerEnv,
)
from rl_runner.interfaces.state import Assembly, State, Stateful

__all__ = [
    "SELF_PLAY",
    "Accepts",
    "Agent",
    "AgentConfig",
    "Assembly",
    "BatchedEnv",
    "BoardSpec",
    "Core",
    "CoreConfig",
    "Encoder",
    "EncoderConfig",
    "Episodes",
    "Iteration",
    "Layout",
    "Metrics",
    "NativeTaskConfig",
    "Observation",
    "Opponent",
    "Policy",
    "Positions",
    "Rival",
    "SelfPlayConfig",
    "State",
    "Stateful",
    "Step",
    "TaskConfig",
    "TaskSpec",
    "TwoPlayerEnv",
]
