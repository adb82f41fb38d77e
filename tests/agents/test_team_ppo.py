"""MAPPO and IPPO: tasks whose answers are known, and agents that are out of play."""

from pathlib import Path

import numpy as np
import pytest
import torch

import rl_runner
from rl_runner import UserError
from rl_runner.agents.ppo import losses
from rl_runner.agents.ppo.team import sharing_groups
from tests.agents.building import build, collect
from tests.helpers import SMALL_PPO, assert_same_tensors, rows_of, train
from tests.teams import Crew, Shifts

SIZES = "env.num_envs=16 algo.n_steps=16 algo.n_minibatches=2 algo.n_epochs=4 eval.every=0"
QUICK = f"{SIZES} algo.learning_rate=0.01"


def team(name):
    return f"env=pettingzoo env.id=tests.teams:{name}"


def returns_by_agent(summary):
    metrics = summary["eval"]["metrics"].items()
    return {name.removeprefix("return_"): v for name, v in metrics if "stderr" not in name}


@pytest.mark.parametrize(
    ("settings", "explained"),
    [
        ("algo=mappo", 1),
        ("algo=ippo", 0),
        ("algo=mappo +env.kwargs.hidden=true", 1),
        pytest.param(
            "algo=mappo +env.kwargs.hidden=true env.use_state=false", 0, marks=pytest.mark.slow
        ),
    ],
)
def test_only_a_joint_critic_can_value_the_parity_of_two_coins(settings, explained):
    train(f"{settings} {team('Parity')} {QUICK} algo.critic=mlp steps=1024 eval.episodes=0 out=run")
    assert rows_of("run")[-1]["train/explained_variance"] == pytest.approx(explained, abs=0.1)


def test_weighted_losses_are_those_of_the_agents_in_play():
    in_play = torch.rand(5, 7, 3) < 0.6
    ratio, advantages = torch.rand(5, 7, 3) * 2, torch.randn(5, 7, 3)
    weights = losses.weights_of(in_play)
    torch.testing.assert_close(
        losses.clipped_policy_loss(ratio, advantages, 0.2, weights),
        losses.clipped_policy_loss(ratio[in_play], advantages[in_play], 0.2),
    )
    standardized = losses.standardize(advantages, weights)[in_play]
    assert (standardized.mean(), standardized.std(correction=0)) == pytest.approx((0, 1), abs=1e-5)


def rollout_of_shifts(settings):
    agent = build(f"algo=mappo {team('Shifts')} {SMALL_PPO} algo.ent_coef=0.1 {settings}")
    agent.scheduled["clip_range"].fill_(0.2)
    return agent, collect(agent)


def loss_at(agent, places):
    with torch.no_grad():
        agent.rollout.attach(agent.targets(agent.rollout)[0])
    return agent.loss(agent.batch(places))[0]


def test_no_gradient_comes_from_an_agent_that_is_out_of_play():
    agent, _ = rollout_of_shifts("algo.share_weights=false")
    loss_at(agent, torch.arange(16)[None]).backward()  # "late" sits out the first two steps.
    for networks in (agent.policy.actors, agent.policy.critics, agent.policy.head.heads):
        moved = [any(own.grad.any() for own in network.parameters()) for network in networks]
        assert moved == [True, True, False]


@pytest.mark.parametrize("network", ["mlp", "gru"])
def test_nothing_that_is_stored_for_an_absent_agent_changes_what_is_learnt(network):
    def learnt(spoil):
        agent, rollout = rollout_of_shifts(f"network={network}")
        chosen = spoil(rollout["in_play"])
        rollout["features"].unflatten(-1, (3, 3))[chosen] = 7
        for name in ("value", "log_prob"):
            rollout[name][chosen] += 3
        rollout["sample"][chosen] = 1 - rollout["sample"][chosen]
        loss_at(agent, torch.arange(128).view(16, 8)).backward()
        agent.observe(rollout.observation)
        grads = {name: own.grad for name, own in agent.policy.named_parameters()}
        return grads | dict(agent.policy.named_buffers())

    untouched = learnt(torch.zeros_like)
    assert_same_tensors(learnt(torch.logical_not), untouched)
    with pytest.raises(AssertionError):
        assert_same_tensors(learnt(torch.clone), untouched)


def test_an_agents_return_stops_as_it_leaves_but_runs_past_a_time_limit():
    task = "env=pettingzoo env.id=tests.teams +env.kwargs.steady=true +env.kwargs.early=true"
    agent = build(f"algo=ippo {task} {SMALL_PPO} algo.gamma=0.5 algo.normalize_reward=false")
    agent.config.gae_lambda = 1
    for head in agent.policy.value_heads:
        head.weight.data.zero_()
        head.bias.data.fill_(8)
    returns = agent.targets(collect(agent))[0]["return"]
    assert returns[0, 0].tolist() == [1, 1 + 0.5 + 0.25 + 8 / 8, 2.75]


def test_a_sequence_gives_the_probabilities_that_acting_gave_across_absences():
    agent, rollout = rollout_of_shifts("network=lstm")
    batch = agent.batch(torch.arange(128).view(16, 8))
    distribution, value, *_ = agent.policy(batch.observation, batch.state, batch.first)
    torch.testing.assert_close(value, rollout["value"])
    log_prob = agent.policy.head.log_prob(distribution, rollout["sample"])
    torch.testing.assert_close(log_prob, rollout["log_prob"])
    early = rollout["state"].chunk(6, dim=-1)[0]
    assert [bool(state.any()) for state in early[:5]] == [False, True, True, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("network", ["gru", "ltc"])
def test_agents_that_come_and_go_learn_to_remember_and_then_play_by_predict(network, command):
    summary = train(f"algo=mappo network={network} {team('Shifts')} {QUICK} steps=8192 out=run")
    assert returns_by_agent(summary) == {"early": 2, "boss": 0, "late": 1}
    policy, env, total = rl_runner.load_policy("run"), Shifts(), 0
    for seed in range(8):
        (seen, _), state = env.reset(seed), None
        while env.agents:
            actions, state = policy.predict({agent: seen[agent] for agent in env.agents}, state)
            seen, rewards, *_ = env.step(actions)
            total += sum(rewards.values())
    assert total == 8 * 3
    assert command("rl-eval", "checkpoint=run", "trust=true", "video=team.gif").code == 0
    assert Path("team.gif").stat().st_size


@pytest.mark.slow
def test_agents_with_every_kind_of_action_learn_within_their_masks():
    summary = train(f"algo=ppo {team('Crew')} {QUICK} steps=1536 out=run")
    assert returns_by_agent(summary) == dict.fromkeys(Crew.possible_agents, 1)
    assert "algo=ppo trains as algo=mappo does" in Path("run/train.log").read_text()
    assert summary["backend"]["plain"] == {}

    policy, env = rl_runner.load_policy("run"), Crew()
    seen, infos = env.reset(0)
    masks = {"dial": infos["dial"]["action_mask"]}
    assert set(env.step(policy.predict(seen, action_masks=masks)[0])[1].values()) == {1}
    only_last = {"coin": np.array([0, 1]), "action_mask": np.int8([[0, 0, 1]] * 2)}
    assert policy.predict({"picker_0": only_last})[0]["picker_0"].tolist() == [2, 2]
    with pytest.raises(UserError, match="action_masks by agent"):
        policy.predict(seen, action_masks=[1, 1, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", ["", "encoder.shared=false env.vectorize=subproc env.workers=1"]
)
def test_a_team_learns_from_pictures_and_resumes(settings):
    train(f"algo=mappo {team('Screens')} {SIZES} {settings} steps=512 out=run")
    assert returns_by_agent(train("resume=run steps=1024 trust=true")) == {"0": 1, "1": 1}


def test_weights_are_shared_where_the_spaces_agree():
    spec = build(f"algo=mappo {team('Crew')} {SMALL_PPO}").collector.env.spec
    assert sharing_groups(spec, None) == [[0, 3], [1], [2], [4]]
    assert sharing_groups(spec, False) == [[0], [1], [2], [3], [4]]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (f"algo=mappo {team('Crew')} algo.share_weights=true", "Use algo.share_weights=null"),
        ("algo=ippo env=pendulum", "one agent to train. Use algo=ppo"),
        ("algo=mappo env=spectrum network=afterstate", "cannot serve a team"),
        (f"algo=mappo {team('Parity')} env.opponent=random", "is for turn-based games"),
        (f"algo=sac_discrete {team('Parity')}", "several agents. Use algo=mappo."),
    ],
)
def test_what_does_not_fit_is_refused(command, overrides, words):
    ending = command("rl-train", *overrides.split())
    assert (ending.code, Path("outputs").exists()) == (2, False)
    assert words in ending.err
