"""The compiled PPO against the plain one, whose gradients come from autograd."""

import numpy as np
import pytest
import torch

from rl_runner.agents.ppo import Ppo
from rl_runner.agents.ppo_compiled import CompiledPpo
from rl_runner.backends import ppo_cpu
from rl_runner.cli.api import plan_training
from rl_runner.experience.rollout import minibatches
from tests.helpers import assert_same_tensors, tensors_of, toy, train

DRONE = "env.num_envs=74 algo.n_steps=32 algo.batch_size=2368 env.interval_jitter=0.5"
ACROBOT = (
    "env=acrobot +env.kwargs.max_episode_steps=5 env.num_envs=3 algo.n_steps=8 algo.batch_size=24"
)


def build(overrides):
    config = plan_training(f"algo=ppo algo.ent_coef=0.1 {overrides}".split(), None).config
    env = config.env.build(config.env.num_envs, training=True)
    return config.algo.build_agent(config.algo.build_policy(env.spec, config.network), env, seed=0)


@pytest.mark.parametrize(
    "overrides",
    [
        f"{DRONE} network=ltc",
        f"{DRONE} network=mlp",
        f"{ACROBOT} network=ltc algo.critic=mlp network.units=9 network.motor_units=3",
        f"{ACROBOT} network.hidden_sizes=[17,128,5] network.activation=relu",
        f"{ACROBOT} network.hidden_sizes=[] algo.normalize_advantage=false",
    ],
)
def test_acting_targets_and_gradients_match(overrides):
    agent = build(overrides)
    assert type(agent) is CompiledPpo
    agent.iterate(progress=0)  # which also sets the clip range
    agent.optimizer.weights += 0.05 * torch.randn_like(agent.optimizer.weights)
    with agent.sharing_threads() as both:
        rollout = agent.collect()
    assert rollout.first[1:].any()
    with torch.no_grad():
        outputs, state = agent.policy.distributions(
            rollout.observation, rollout.state[0], rollout.first
        )
        log_prob = agent.policy.head.log_prob(outputs, rollout.notes["sample"])
    torch.testing.assert_close(rollout.state[-1], state, rtol=0, atol=1e-5)
    torch.testing.assert_close(rollout.notes["log_prob"], log_prob, rtol=0, atol=1e-3)
    targets = agent.targets(rollout)
    with torch.no_grad():
        values = Ppo.rollout_values(agent, rollout)
    torch.testing.assert_close(targets.values, values, rtol=0, atol=1e-4)

    rollout.notes["log_prob"] += 0.3 * torch.randn_like(log_prob)  # so that some ratios are clipped
    length = agent.config.sequence_length if agent.policy.state_size else 1
    batch = next(minibatches(rollout, agent.config.batch_size, length))
    figures, slopes = agent.gradient(rollout, targets, batch, both)
    expected_figures, expected = Ppo.gradient(agent, rollout, targets, batch, both)
    assert 0.2 < figures["clip_fraction"] < 0.8
    torch.testing.assert_close(figures, expected_figures, rtol=1e-3, atol=1e-3)
    sizes = [weights.numel() for weights in agent.optimizer.parameters]
    for ours, theirs in zip(slopes.split(sizes), expected.split(sizes), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-3 * theirs.abs().max().item())


def test_choices_are_drawn_by_their_probabilities():
    logits = torch.tensor([0.2, 0.5, 0.3]).log().repeat(20_000, 1) + 7
    sample, _ = ppo_cpu.draw(logits.numpy(), np.zeros(0, "f4"), torch.rand(20_000, 1).numpy())
    assert (sample == range(3)).mean(0) == pytest.approx([0.2, 0.5, 0.3], abs=0.015)


def test_threads_do_not_change_the_weights():
    sizes = "env.num_envs=390 algo.n_steps=8 algo.n_minibatches=1 steps=1 eval.episodes=0"
    folders = [train(f"{sizes} threads={threads}")["out"] for threads in (1, 3)]
    assert_same_tensors(*map(tensors_of, folders))


@pytest.mark.parametrize(
    "overrides",
    [
        "algo.fused=false",
        "network=gru",
        "network=ltc algo.critic=same",
        "network.activation=elu",
        "network.hidden_sizes=[129]",
        toy("Masked"),
        toy("Match", observation="picture"),
        toy("Match", action="multi_binary"),
    ],
)
def test_what_the_kernels_lack_runs_plainly(overrides):
    assert type(build(f"env.num_envs=2 {overrides}")) is Ppo
