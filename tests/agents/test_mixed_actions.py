"""PPO in Dict and Tuple action spaces, and in Boxes that lack bounds."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from gymnasium.vector import SyncVectorEnv

import rl_runner
from rl_runner.networks.heads import Bounds, build_head
from tests.helpers import SMALL_PPO, train

TASK = "algo=ppo env=gym env.id=tests.agents.test_mixed_actions:Order"
LEARNING = "env.num_envs=16 algo.n_steps=16 algo.learning_rate=0.01 eval.every=0 steps=6144"


class Order(gymnasium.Env):
    """One step: see a coin, and give each part of the action its right value for that side."""

    observation_space = Box(0, 1, (1,))
    action_space = Dict(
        gear=Discrete(3, start=-1),
        hand=Tuple([MultiBinary(2), Box(10, 20, (1,))]),
        push=Box(-np.inf, np.inf, ()),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.float32([self.side]), {}

    def step(self, action):
        side, (lights, height) = self.side, action["hand"]
        assert self.action_space.contains(action | {"push": np.asarray(action["push"])}), action
        reward = float(action["gear"] == 2 * side - 1) + np.mean(lights == [side, 1 - side])
        reward -= abs(height[0] - (12 + 6 * side)) / 5 + abs(action["push"] - (4 * side - 2)) / 2
        return np.float32([side]), float(reward), True, False, {}


def many_orders(num_envs):
    return SyncVectorEnv([Order] * num_envs)


def test_the_parts_log_probabilities_and_entropies_add_up():
    head = build_head(4, Tuple([Discrete(4), Box(-1, 1, (2,)), MultiBinary(1)]), log_std_init=0.0)
    parameters = head(torch.zeros(5, 3, 4), None)  # Every choice is even, and each mean is 0.
    sample = torch.tensor([3, 1.0, -2.0, 0]).expand(5, 3, 4)
    log_prob = -math.log(4 * 2) - (1 + 4) / 2 - math.log(2 * math.pi)
    torch.testing.assert_close(head.log_prob(parameters, sample), torch.full((5, 3), log_prob))
    entropy = math.log(4 * 2) + 1 + math.log(2 * math.pi)
    assert head.entropy(parameters).item() == pytest.approx(entropy)
    assert head.to_action(sample[0]).tolist() == [[3, 1, -1, 0]] * 3


def test_an_entry_that_lacks_a_bound_keeps_its_scale():
    low, high = np.float32([-np.inf, 5, -np.inf, 0]), np.float32([np.inf, np.inf, 2, 10])
    actions = Bounds(Box(low, high))(torch.tensor([[30.0] * 4, [-0.5] * 4]))
    assert actions.tolist() == [[30, 35, 2, 10], [-0.5, 5, -0.5, 2.5]]


@pytest.mark.slow
def test_ppo_learns_every_part_and_predict_gives_them():
    train(f"{TASK} {LEARNING} out=run")
    policy = rl_runner.load_policy("run")
    actions, _ = policy.predict(np.float32([[0], [1]]))
    assert actions["gear"].tolist() == [-1, 1]
    assert actions["hand"][0].tolist() == [[0, 1], [1, 0]]
    assert actions["hand"][1][:, 0] == pytest.approx([12, 18], abs=1)
    assert actions["push"] == pytest.approx([-2, 2], abs=0.4)
    single, _ = policy.predict(np.float32([1]))
    assert (single["gear"], single["hand"][1].shape) == (1, (1,))


@pytest.mark.slow
def test_workers_take_them():
    task = f"{TASK} env.vectorize=subproc env.workers=2"
    assert train(f"{task} {LEARNING}")["eval"]["score"] > 1.6


@pytest.mark.slow
def test_the_export_has_an_output_for_each_part(command):
    onnxruntime = pytest.importorskip("onnxruntime")
    train(f"{TASK} network=gru {SMALL_PPO} out=run")
    assert train("resume=run trust=true steps=640")["status"] == "finished"
    assert command("rl-export", "checkpoint=run", "trust=true").code == 0
    session, seen = onnxruntime.InferenceSession("policy.onnx"), np.float32([[0], [1]])
    expected, state = rl_runner.load_policy("run").predict(seen)
    names = ["action.gear", "action.hand.0", "action.hand.1", "action.push", "next_state"]
    assert [output.name for output in session.get_outputs()] == names
    outputs = session.run(None, {"observation": seen, "state": 0 * state})
    wanted = [expected["gear"], *expected["hand"], expected["push"], state]
    for output, values in zip(outputs, wanted, strict=True):
        assert output == pytest.approx(values, abs=1e-4)
    assert outputs[0].dtype == np.int64
