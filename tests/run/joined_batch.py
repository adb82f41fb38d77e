"""Each of two ranks runs this. It compares their iteration with one process's on both rollouts."""

import copy
from contextlib import ExitStack
from unittest.mock import patch

import torch

from rl_runner.agents.optimizers import Adam
from rl_runner.backends import ranks
from rl_runner.cli.arguments import plan_training
from rl_runner.experience.rollout import Rollout
from rl_runner.run.learner import Learner
from rl_runner.run.ranks import launch
from rl_runner.run.ranks.group import RankGroup

# The limit on the norm is low enough to bite, so clipping before the mean would show.
JOB = "env.num_envs=8 algo.n_steps=16 algo.batch_size=128 algo.n_epochs=1 algo.max_grad_norm=0.05"


def first_grads(learner):
    with patch.object(Adam, "step", autospec=True) as step:
        learner.iterate(0)
    return torch.cat([part.flatten() for part in step.call_args_list[0].args[1]])


def check(overrides, group):
    config = plan_training(f"{JOB} {overrides} device=cpu".split(), None).config
    ranks.group = group
    shared = Learner(config, ExitStack(), None)
    before = copy.deepcopy(shared.agent.policy.state_dict())
    grads = first_grads(shared)
    both = ranks.exchange(shared.agent.rollout.columns)

    collect = Rollout.collect

    def joined(rollout, player):
        collect(rollout, player)
        rollout.columns = {name: torch.cat([own[name] for own in both], dim=1) for name in both[0]}

    ranks.group = None
    alone = Learner(config, ExitStack(), None)
    alone.agent.policy.load_state_dict(before)
    with patch.object(Rollout, "collect", joined):
        expected = first_grads(alone)
    assert torch.dist(grads, expected) < 1e-5 * expected.norm() > 0
    torch.testing.assert_close(*(each.agent.policy.state_dict() for each in (shared, alone)))


if __name__ == "__main__":
    group = RankGroup(launch.by_slurm())
    group.connect(60, on_gpu=False)
    for overrides in (
        "algo=ppo env=pendulum",
        "algo=ppo_lstm env=cartpole",
        "algo=mappo env=spectrum",
    ):
        check(overrides, group)
    group.leave()
