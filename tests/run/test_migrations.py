"""What format 1 stored comes through its migration whole."""

import pytest
import torch
from safetensors.torch import load_file

from rl_runner.envs.trictrac.config import TrictracConfig
from rl_runner.experience.replay import Replay
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.checkpoints.migrations.format_1 import from_format_1
from tests.helpers import DATA


@pytest.mark.parametrize("capacity", [12, 14, 100])
@pytest.mark.parametrize("added", [0, 4, 12, 40])
def test_every_transition_of_a_replay_keeps_its_own_next_observation(added, capacity):
    step = torch.arange(added)
    # Every third step is cut by a time limit, so the next one does not begin where it ended.
    flat = {"action": step, "reward": step.float(), "terminated": step % 7 == 0}
    flat |= {"observation": step[:, None], "successor": (step + 4 + 100 * (step % 3 == 0))[:, None]}
    ring = {name: values[:capacity].clone() for name, values in flat.items()}
    for name, values in flat.items():
        ring[name][step[-capacity:] % capacity] = values[-capacity:]
    state = {"agent": {"collector": {}, "replay": {"added": added, "columns": ring}}}
    from_format_1(
        state, {"algo": {"kind": "maddpg", "buffer_size": capacity}, "env": {"num_envs": 4}}
    )

    replay = Replay(TrictracConfig().build(1, training=True).spec, capacity, num_envs=4)
    replay.mask_size = 0
    replay.load_state_dict(state["agent"]["replay"])
    assert replay.added == added // 4
    if added:
        drawn, following = replay.sample(1000)
        labels, goes_on = drawn["extra.action"], ~drawn["terminated"]
        assert set(labels.tolist()) == set(step[-capacity:].tolist())
        assert torch.equal(drawn["features"], flat["observation"][labels])
        assert torch.equal(drawn["terminated"], flat["terminated"][labels])
        assert torch.equal(following["features"][goes_on], flat["successor"][labels][goes_on])


@pytest.mark.parametrize(
    ("run", "old", "new"),
    [
        ("ppo_ltc", "optimizer", "policy"),
        ("reppo", "optimizer_1", "critic"),
        ("sac_discrete", "optimizer_2", "critic_1"),
        ("maddpg", "optimizer_1", "actor_1"),
        ("maddpg", "optimizer_2", "critic_0"),
    ],
)
def test_each_optimiser_keeps_its_moments(run, old, new):
    path = DATA / "format-1" / run / "checkpoints/last.safetensors"
    moments = Checkpoint.read(path).state["agent"]["optimizers"][new]
    assert torch.equal(moments["means"], load_file(path)[f"agent/{old}/means"])
