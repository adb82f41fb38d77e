"""The three switches of multi-agent DDPG, and tasks whose answers are known."""

from pathlib import Path

import numpy as np
import pytest
import torch

import rl_runner
from rl_runner import UserError
from rl_runner.agents.maddpg.agent import next_noise
from rl_runner.agents.maddpg.config import MaddpgConfig
from rl_runner.cli.arguments import plan_training
from rl_runner.envs.spectrum.config import SpectrumConfig
from rl_runner.experience.transfer import to_device
from rl_runner.networks.mlp import MlpConfig
from tests.agents.building import agent_for, update
from tests.helpers import rows_of, train

ECHO = "env=pettingzoo env.id=tests.teams algo.learning_starts=200 algo.batch_size=64 eval.every=0"


def agent_and_batch(device="cpu", **settings):
    config = MaddpgConfig(learning_starts=960, **settings)
    env = SpectrumConfig(episode_steps=2).build(64, training=True)
    agent = agent_for(config, env, MlpConfig(), device)
    assert agent.iterate(0).statistics["updates"] == 0
    return agent, agent.batch(to_device(agent.replay.sample(32), torch.device(device)))


@pytest.mark.parametrize(("critic", "sees"), [("local", False), ("joint", True)])
def test_only_a_joint_critic_sees_the_other_agent(critic, sees):
    agent, batch = agent_and_batch(critic=critic)
    views, actions = agent.policy.views(batch.observation), agent.stored_actions(batch)
    value = agent.policy.members[0].value
    for changed in (([views[0], -views[1]], actions), (views, [actions[0], 1 - actions[1]])):
        assert torch.equal(value(*changed), value(views, actions)) != sees
    assert not torch.equal(value([-views[0], views[1]], actions), value(views, actions))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("order", ["simultaneous", "leader_follower"])
def test_each_actor_meets_the_right_action_and_no_gradient_passes_through_it(order, device):
    agent, batch = agent_and_batch(device, update_order=order, leader="bit")
    assert list(agent.objectives())[1:] == ["actor_loss_bit", "actor_loss_semantic"]
    members, views = agent.policy.members, agent.policy.views(batch.observation)
    for member, other in (members, members[::-1]):
        actions = [own.logits(views).sigmoid() for own in members]
        if order == "simultaneous":
            actions[other.index] = agent.stored_actions(batch)[other.index]
        penalty = agent.config.logit_penalty * member.logits(views).square().mean()
        loss, _ = agent.actor_loss(member, batch)
        torch.testing.assert_close(loss, penalty - member.value(views, actions).mean())
        weights = [other.actor.last.weight, member.actor.last.weight]
        theirs, own = torch.autograd.grad(loss, weights, allow_unused=True)
        assert theirs is None
        assert own.any()


def test_targets_bootstrap_unless_terminated_and_follow_softly():
    agent, batch = agent_and_batch(gamma=0.5, tau=0.25, critic_learning_rate=1e-9)
    for member, value in zip(agent.policy.targets, (10, 20), strict=True):
        member.critic.last.weight.data.zero_()
        member.critic.last.bias.data.fill_(value)
    assert batch.discount.eq(0.5).all()  # though half of these steps met the time limit
    batch.discount[0] = 0  # The replay marks a terminated step so.
    bonus = agent.targets(batch) - batch.reward.T
    torch.testing.assert_close(bonus, torch.tensor([[0.0] + [5] * 31, [0] + [10] * 31]))
    assert update(agent, agent.replay.sample(8), learning_rate=1e-9)["updates"] == 1
    biases = [member.critic.last.bias.item() for member in agent.policy.targets]
    assert biases == pytest.approx([7.5, 15], abs=1e-3)


def test_the_noise_fades_and_restarts_with_the_episode():
    noise = next_noise(torch.ones(2, 1), torch.tensor([False, True]), theta=0.15, sigma=0)
    assert noise.flatten().tolist() == pytest.approx([0.85, 0])
    fresh = next_noise(torch.zeros(9999, 1), torch.zeros(9999).bool(), theta=0.15, sigma=0.2)
    assert fresh.std().item() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(
    ("overrides", "switches"),
    [
        ("algo=iddpg", ("local", "fixed", "simultaneous")),
        ("algo=maddpg", ("joint", "fixed", "simultaneous")),
        ("algo=co_maddpg preset=none", ("joint", "dynamic", "leader_follower")),
        ("algo=co_maddpg env.lambda_rule=fixed", ("joint", "fixed", "leader_follower")),
    ],
)
def test_the_three_algorithms_are_three_switches(overrides, switches):
    config = plan_training(f"env=spectrum {overrides}".split(), None).config
    assert (config.algo.critic, config.env.lambda_rule, config.algo.update_order) == switches


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["iddpg", "co_maddpg"])
def test_three_agents_with_different_spaces_learn_and_then_act_alone(algo):
    settings = "algo.gradient_steps=2 algo.critic_learning_rate=5e-3 steps=4096"
    summary = train(f"algo={algo} {ECHO} {settings} out=run")
    # A constant action earns at most 0.7.
    for agent in ("left", "right", "third"):
        assert summary["eval"]["metrics"][f"return_{agent}"] > 0.9
    steps, sigmas = zip(
        *((row["step"], row["train/noise_sigma"]) for row in rows_of("run")), strict=True
    )
    # It falls from 0.2 to 0.05 over 80% of the run, by the step at which each iteration begins.
    expected = [max(0.2 - 0.15 * step / (0.8 * 4096), 0.05) for step in (0, *steps[:-1])]
    assert sigmas == pytest.approx(expected)

    with pytest.raises(UserError, match=r"env\.id=tests\.teams.*trust=true"):
        rl_runner.evaluate("run")
    policy = rl_runner.load_policy("run")
    everyone, state = policy.predict({"left": [0.0], "right": 1, "third": np.ones((2, 2))})
    alone, _ = policy.predict({"right": np.array([1, 0])})
    assert (state, list(alone), everyone["third"].shape) == (None, ["right"], ())
    assert alone["right"] == pytest.approx(np.array([[18, 18], [12, 12]]), abs=1.5)
    assert alone["right"][0] == pytest.approx(everyone["right"], abs=1e-5)
    with pytest.raises(UserError, match="by agent: left, right, third"):
        policy.predict({"fourth": [0.0]})


@pytest.mark.slow
def test_values_run_on_past_the_time_limit_but_not_past_an_agents_exit():
    task = "+env.kwargs.steady=true +env.kwargs.early=true env.vectorize=subproc env.workers=1"
    summary = train(f"algo=iddpg {ECHO} {task} algo.gamma=0.8 algo.tau=0.3 steps=3072 out=run")
    metrics = summary["eval"]["metrics"]
    assert (metrics["return_left"], metrics["return_right"]) == (1, 3)
    # If the limit of three steps ended the returns, the value would be near 1.7.
    assert rows_of("run")[-1]["train/actor_loss_right"] == pytest.approx(-5, abs=0.2)
    assert rows_of("run")[-1]["train/actor_loss_left"] > -1.5


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("algo=reppo env=spectrum", "several agents. Use algo=mappo or algo=maddpg"),
        ("algo=iddpg env=pendulum", "one agent. Use algo=ppo"),
        (f"algo=maddpg {ECHO} +env.kwargs.discrete=true", "Discrete(2). Use algo=mappo."),
        ("algo=maddpg env=spectrum algo.leader=boss", "none of semantic, bit"),
        ("algo=maddpg env=spectrum network=gru", "Use network=mlp."),
        ("algo=maddpg env=spectrum env.efficiency=[6,1]", "[LOWEST, HIGHEST]"),
        ("algo=maddpg env=pettingzoo", "needs an id"),
        ("algo=maddpg env=pettingzoo env.id=json", "no class or function parallel_env"),
    ],
)
def test_what_does_not_fit_is_refused(command, overrides, words):
    ending = command("rl-train", *overrides.split())
    assert (ending.code, Path("outputs").exists()) == (2, False)
    assert words in ending.err


@pytest.mark.slow
@pytest.mark.parametrize("task", ["mpe_spread", "mpe_speaker_listener"])
def test_the_ready_particle_tasks_train_and_need_no_trust(task):
    pytest.importorskip("mpe2")
    settings = "env.num_envs=2 algo.learning_starts=500 steps=512 eval.episodes=0"
    result = rl_runner.evaluate(train(f"algo=co_maddpg env={task} {settings}")["out"], episodes=2)
    own = [value for name, value in result["metrics"].items() if not name.endswith("stderr")]
    assert result["length_mean"] == 25
    assert result["return_mean"] == pytest.approx(np.mean(own))
