"""The group `encoder`: what reads which observation, and a user's own module."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from torch import nn

import rl_runner
from rl_runner.agents.ppo.config import PpoConfig
from rl_runner.interfaces import Observation, TaskSpec
from rl_runner.networks.encoder import AutoConfig, GridConfig
from rl_runner.networks.mlp import MlpConfig
from rl_runner.networks.own_encoder import OwnEncoder
from rl_runner.networks.pictures import Layout
from rl_runner.spaces import Flattener
from tests.helpers import SMALL_PPO, assert_same_tensors, tensors_of, toy, train

PICTURE = f"algo=ppo {toy('Match', observation='picture')} {SMALL_PPO}"
OWN = "encoder._target_=tests.networks.test_encoders"


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


class Halves(nn.Module):
    """It reads how bright each half of a picture is."""

    def __init__(self, observation_space, width=8):
        super().__init__()
        self.middle, self.linear = observation_space.shape[1] // 2, nn.LazyLinear(width)

    def forward(self, picture):
        halves = (picture / 50).split(self.middle, dim=2)
        return self.linear(torch.cat([half.mean((1, 2)) for half in halves], dim=1))


def unflattened(observation_space):
    return nn.Identity()


def for_floats(observation_space):
    return nn.Conv2d(12, 4, 3)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((84, 96), (84, 96, 1, 1, False)),
        ((4, 84, 84), (84, 84, 4, 1, False)),
        ((210, 160, 3), (210, 160, 3, 1, True)),
        ((10, 10, 10), (10, 10, 10, 1, True)),
        ((8, 8, 111), (8, 8, 111, 1, True)),
        ((4, 96, 96, 3), (96, 96, 3, 4, True)),
        ((4, 3, 48, 64), (48, 64, 3, 4, False)),
    ],
)
def test_the_axes_of_a_picture_are_told_apart(shape, expected):
    assert Layout.of(shape) == expected


@pytest.mark.parametrize("shape", [(2, 40, 44, 3), (2, 3, 40, 44), (2, 3, 41, 44)])
def test_the_nature_cnn_gives_what_its_plain_form_gives_for_stacked_colour_frames(shape):
    cnn = AutoConfig().build(pixels(*shape)).parts[0]
    frames = torch.randint(256, (5, *shape), dtype=torch.uint8)
    joined = (frames.movedim(4, 2) if shape[-1] == 3 else frames).flatten(1, 2).contiguous() / 255
    expected = cnn.summary(cnn.convolutions(joined).permute(0, 2, 3, 1).flatten(1)).relu()
    torch.testing.assert_close(cnn(frames.flatten(1)), expected)
    torch.testing.assert_close(cnn(frames.flatten(1).float()), expected)


@pytest.mark.parametrize(
    ("space", "size", "weights"),
    [
        (pixels(4, 84, 84), 512, 1_684_128),  # SB3's NatureCNN has as many.
        (pixels(7, 7, 3), 128, 16 * 28 + 128 * 401),
        (Box(0, 1, (10, 10, 4), bool), 128, 16 * 37 + 128 * 1025),
        (Dict(view=pixels(7, 7, 3), way=Discrete(4)), 132, 16 * 28 + 128 * 401),
        (Box(0, 1, (20, 20)), 400, 0),
    ],
)
def test_auto_chooses_by_the_observation(space, size, weights):
    encoder = AutoConfig().build(space)
    assert encoder(torch.from_numpy(Flattener(space)(space.sample()))[None]).shape == (1, size)
    assert sum(each.numel() for each in encoder.parameters()) == weights


@pytest.mark.parametrize(("shared", "passes"), [(True, 1), (False, 2)])
def test_a_shared_encoder_runs_once_and_learns_from_the_critic(shared, passes):
    spec = TaskSpec(pixels(7, 7, 3), Discrete(2), encoder=GridConfig(shared=shared))
    policy, calls = PpoConfig().build_policy(spec, MlpConfig()), []
    for layer in policy.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(lambda *_: calls.append(1))
    seen = Observation(torch.randint(256, (1, 3, 147), dtype=torch.uint8))
    given = seen, torch.zeros(3, 0), torch.zeros(1, 3, dtype=torch.bool)
    values = policy(*given).value
    assert len(calls) == passes
    assert torch.equal(policy.values(*given), values)
    values.sum().backward()
    assert (policy.actor.encoder.parts[0].summary.weight.grad is not None) == shared


def test_an_own_module_sees_real_shapes_and_bytes():
    space = Dict(view=pixels(6, 5, 3), pair=Tuple([Discrete(3), Box(0, 9, (2, 2))]))

    class Spy(nn.Module):
        def forward(self, observation):
            self.seen = observation
            return observation["pair"][0]

    encoder, observation = OwnEncoder(space, spy := Spy(), "Spy"), space.sample()
    assert encoder(torch.from_numpy(Flattener(space)(observation))[None, None]).shape == (1, 1, 3)
    torch.testing.assert_close(spy.seen["view"][0], torch.from_numpy(observation["view"]))
    torch.testing.assert_close(spy.seen["pair"][1][0], torch.from_numpy(observation["pair"][1]))
    assert spy.seen["pair"][0].argmax() == observation["pair"][0]


def test_an_own_module_learns_and_needs_trust_afterwards():
    summary = train(f"{PICTURE} {OWN}.Halves encoder.width=4 steps=1024 out=run")
    assert summary["eval"]["score"] == 1
    with pytest.raises(rl_runner.UserError, match=r"encoder\._target_=.*trust=true"):
        rl_runner.load_policy("run")
    assert rl_runner.evaluate("run", trust=True, episodes=20)["score"] == 1
    with pytest.raises(rl_runner.UserError, match="cannot change in a resumed run"):
        train("resume=run trust=true encoder.width=5")


@pytest.mark.slow
def test_a_run_on_a_picture_and_vectors_repeats_and_resumes():
    run = f"algo=ppo {toy('Match', observation='nested')} {SMALL_PPO} eval.episodes=0"
    train(f"{run} out=run")
    before = tensors_of("run")
    assert train("resume=run trust=true steps=640")["status"] == "finished"
    train(f"{run} out=again")
    assert_same_tensors(before, tensors_of("again"))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("encoder=nature", "picture of 12x12, and encoder=nature needs at least 36x36"),
        ("encoder=grid env.kwargs.observation=box", "encoder=grid reads pictures"),
        ("encoder=grid encoder.channels=[8,8]", "one entry for every convolution"),
        ("encoder=natur", "Did you mean nature"),
        (f"{OWN}.unflattened", r"returns uint8\[3, 12, 12, 3\]. It must return float32"),
        (f"{OWN}.for_floats", r"Given uint8\[3, 12, 12, 3\], the encoder .* fails"),
        (f"{OWN}.Halves encoder.depth=2", "unexpected keyword argument 'depth'"),
        ("encoder._target_=argparse.Namespace", "must be a torch.nn.Module"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused_before_a_folder_is_made(mistake, words):
    with pytest.raises(rl_runner.UserError, match=words):
        train(f"{PICTURE} {mistake}")
    assert not Path("outputs").exists()


def test_an_algorithm_that_reads_no_encoder_refuses_one():
    with pytest.raises(rl_runner.UserError, match=r"algo=maddpg .* cannot use encoder=grid"):
        train("algo=maddpg env=spectrum encoder=grid")


class Camera(gymnasium.Env):
    """It shows four grey frames of noise, and its speed."""

    observation_space = Dict(frames=pixels(4, 36, 36), speed=Box(-1, 1, (1,)))

    def __init__(self, continuous):
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, self.np_random.random() < 0.3, False, {}


OFF_POLICY = "algo.buffer_size=600 algo.batch_size=4 algo.learning_starts=100 algo.train_freq=8"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "continuous"),
    [
        (f"ppo network=gru encoder=nature encoder.units=16 {SMALL_PPO}", False),
        (f"pqn {SMALL_PPO}", False),
        (f"reppo encoder=grid encoder.strides=[4] {SMALL_PPO}", True),
        (f"sac_discrete {OFF_POLICY} algo.gradient_steps=1", False),
        (f"sac {OFF_POLICY} algo.gradient_steps=1", True),
    ],
    ids=lambda value: str(value).split()[0],
)
def test_each_family_trains_resumes_and_exports_on_a_camera(command, algo, continuous):
    pytest.importorskip("onnxruntime")
    task = f"env=gym env.id={__name__}:Camera +env.kwargs.continuous={continuous} env.num_envs=8"
    train(f"algo={algo} {task} steps=200 eval.episodes=1 out=run")
    assert train("resume=run trust=true steps=600")["status"] == "finished"
    assert any("convolutions" in name for name in tensors_of("run"))
    assert command("rl-export", "checkpoint=run", "trust=true").code == 0
