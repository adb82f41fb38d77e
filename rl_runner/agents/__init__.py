"""A package for each algorithm, and the on-policy and off-policy drivers that they share.

The names here are public, and are all that a user's own algorithm needs: see docs/own-algorithm.md.
"""

from rl_runner.agents.off_policy import OffPolicyAgent, OffPolicyConfig
from rl_runner.agents.on_policy import OnPolicyAgent, OnPolicyConfig, Targets
from rl_runner.agents.optimizers import Adam
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.agents.ppo.config import SinglePpoConfig
from rl_runner.agents.returns import generalized_advantages, lambda_returns
from rl_runner.agents.updater import Loss, Objective
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.batch import Batch
from rl_runner.experience.collector import Decision
from rl_runner.experience.rollout import Rollout
from rl_runner.networks.tower import Tower
from rl_runner.settings import setting

__all__ = [
    "Adam",
    "Batch",
    "Decision",
    "Loss",
    "Objective",
    "OffPolicyAgent",
    "OffPolicyConfig",
    "OnPolicyAgent",
    "OnPolicyConfig",
    "Ppo",
    "Rollout",
    "Runtime",
    "SinglePpoConfig",
    "Targets",
    "Tower",
    "generalized_advantages",
    "lambda_returns",
    "setting",
]
