"""What older releases stored comes through the migrations whole."""

import pytest
import torch
from gymnasium.spaces import Box
from safetensors.torch import load_file

from rl_runner.envs.trictrac.config import TrictracConfig
from rl_runner.experience.replay import Replay
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.checkpoints.migrations import read_config
from rl_runner.run.checkpoints.migrations.format_1 import from_format_1
from rl_runner.run.config import RunConfig
from tests.helpers import DATA, config_of

STORED = sorted(DATA.glob("format-*/*/"))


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
    replay.load_state_dict(state["agent"]["replay"] | {"idle_count": 0})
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


@pytest.mark.parametrize("run", STORED, ids=lambda path: "/".join(path.parts[-2:]))
def test_a_stored_config_file_reads_as_its_checkpoint_does(run):
    config = read_config(run / "config.yaml")
    stored = Checkpoint.read(run / "checkpoints/last.safetensors").config
    if "action_mask" in stored["env"]:  # Only the checkpoint knows whether a mask was used.
        config["env"]["action_mask"] = stored["env"]["action_mask"]
    assert RunConfig.from_dict(config) == RunConfig.from_dict(stored)


def test_a_config_file_of_today_is_read_unchanged(drone_run):
    assert read_config(drone_run / "config.yaml") == config_of(drone_run)


def test_a_run_from_before_encoders_could_be_chosen_keeps_the_one_of_its_time():
    encoder = RunConfig.from_dict(read_config(DATA / "format-1/sac/config.yaml")).encoder
    assert (encoder.kind, encoder.shared) == ("strided", False)
    assert (
        "parts.0.layers.0.weight" in encoder.build(Box(0, 255, (12, 12, 3), "uint8")).state_dict()
    )
