"""Pictures stay bytes in a store, even beside floats."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from rl_runner.experience.replay import Replay
from rl_runner.interfaces import TaskSpec
from rl_runner.run.checkpoints.migrations.learner import upgrade_state
from rl_runner.spaces import Flattener
from tests.agents.building import build, collect
from tests.helpers import SMALL_PPO, toy

MIXED = Dict(a=Box(0, 255, (3, 3), np.uint8), b=Box(-1e9, 1e9, (2,)), c=Discrete(3))


def test_a_rollout_keeps_a_byte_for_each_pixel_and_gives_back_the_same_floats():
    agent = build(f"algo=ppo {toy('Match', observation='nested')} {SMALL_PPO}")
    first = agent.collector.observation.features.clone()
    rollout = collect(agent)
    assert rollout.columns["features"][0, 0].nbytes == 12 * 12 * 3 + 4 * 3
    assert torch.equal(rollout.observation.features[0], first)
    assert torch.equal(rollout.batch(torch.arange(8)).observation.features, first)


@pytest.mark.parametrize(("space", "size"), [(MIXED, 9 + 4 * 5), (Box(0, 1, (3, 3), bool), 9)])
def test_a_replay_that_was_stored_in_floats_is_packed_as_it_loads(space, size):
    floats = torch.from_numpy(
        np.stack([Flattener(space)(space.sample()) for _ in range(4)])
    ).float()
    replay = Replay(TaskSpec(space, Discrete(2)), capacity=8, num_envs=2)
    stored = {"added": 1, "columns": {"features": floats.view(2, 2, -1)}, "finals": {}}
    state = {"agent": {"collector": {}, "replay": stored}, "clock": {"timed_seconds": 0}}
    upgrade_state(state, replay.spec)
    replay.load_state_dict(stored)
    assert replay.columns["features"][0, 0].nbytes == size
    assert torch.equal(replay.unpack(replay.take(["features"], torch.arange(4))).features, floats)
