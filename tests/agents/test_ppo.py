"""PPO's mathematics, on rollouts of the real collector."""

import pytest
import torch

from rl_runner.agents.ppo import PpoConfig, clipped_policy_loss
from rl_runner.backends.machine import using_threads
from rl_runner.envs.drone.config import DroneConfig
from rl_runner.experience.rollout import minibatches
from rl_runner.run.config import SCHEMAS
from tests.helpers import SMALL_PPO, assert_same_tensors, rows_of, toy, train

NETWORKS = [name for name in SCHEMAS["network"] if name not in ("afterstate", "opd")]


def make_agent(network, device="cpu", **settings):
    """With 64 staggered drones, every few steps hold a time limit."""
    config = PpoConfig(n_steps=32, sequence_length=8, batch_size=512, n_epochs=1, **settings)
    env = DroneConfig(interval_jitter=0.5).build(64, training=True)
    policy = config.build_policy(env.spec, SCHEMAS["network"][network]())
    return config.build_agent(policy.to(device), env, seed=0)


def test_the_clipped_loss_matches_values_worked_by_hand():
    ratio = torch.tensor([1.5, 0.5, 1.5, 0.5, 1.1], requires_grad=True)
    loss = clipped_policy_loss(ratio, torch.tensor([1.0, 1.0, -1.0, -1.0, 2.0]), clip_range=0.2)
    loss.backward()
    assert loss.item() == pytest.approx(-(1.2 + 0.5 - 1.5 - 0.8 + 2.2) / 5)
    assert ratio.grad.tolist() == pytest.approx([0, -0.2, 0.2, 0, -0.4])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("network", NETWORKS)
def test_every_ratio_is_one_before_the_first_update(network, device, monkeypatch):
    agent = make_agent(network, device)
    policy, update, checked = agent.policy, agent.update, []
    with torch.no_grad():
        policy.head.mean.weight.normal_(0, 0.2)  # so that a wrong state would show

    def checking_update(rollout, targets, *others):
        for batch in minibatches(rollout, 512, length=8):
            observation, first = rollout.observation.map(batch.take), batch.take(rollout.first)
            seen = observation, batch.take_first(rollout.state), first
            distribution, value = policy.distributions(*seen)[0], policy.values(*seen)[0]
            noted = {name: batch.take(notes) for name, notes in rollout.notes.items()}
            ratio = (policy.head.log_prob(distribution, noted["sample"]) - noted["log_prob"]).exp()
            torch.testing.assert_close(ratio, torch.ones_like(ratio), rtol=0, atol=1e-4)
            torch.testing.assert_close(value, batch.take(targets.values), rtol=0, atol=1e-4)
            checked.append(bool(first[1:].any()))
        return update(rollout, targets, *others)

    monkeypatch.setattr(agent, "update", checking_update)
    for _ in range(3):
        agent.iterate(progress=0)
    assert len(checked) == 12
    assert any(checked), "no sequence held a reset"


@pytest.mark.parametrize("network", ["mlp", "ltc", "lstm"])
def test_a_time_limit_bootstraps_from_the_true_final_observation(network):
    agent = make_agent(network, normalize_reward=False, gamma=0.9)
    rollout = agent.collector.collect(agent.decide, 32)
    returns = agent.targets(rollout).returns
    assert rollout.truncated.any()
    for t, copy in rollout.truncated.nonzero().tolist():
        final = rollout.successor.at((slice(t, t + 1), slice(copy, copy + 1)))
        value, _ = agent.policy.values(final, rollout.state[t + 1, [copy]], torch.tensor([[False]]))
        expected = rollout.reward[t, copy].item() + 0.9 * value.item()
        assert returns[t, copy].item() == pytest.approx(expected, abs=1e-5)


def test_the_actor_never_sees_the_privileged_view():
    agent = make_agent("ltc")
    seen, state, first = agent.collector.observation, agent.collector.state, agent.collector.first
    changed = seen._replace(privileged=seen.privileged + 1)
    for network, sees_it in ((agent.policy.distributions, False), (agent.policy.values, True)):
        before, after = (network(view.at(None), state, first[None])[0] for view in (seen, changed))
        assert torch.equal(before, after) != sees_it


def test_training_the_critic_on_a_second_thread_changes_no_weight():
    def weights(threads):
        torch.manual_seed(0)
        agent = make_agent("ltc")
        with using_threads(threads):
            agent.iterate(progress=0)
        return agent.policy.state_dict()

    assert_same_tensors(weights(1), weights(2))


def test_target_kl_ends_an_update_early():
    updates = [
        make_agent("mlp", learning_rate=0.05, target_kl=limit).iterate(0).statistics["updates"]
        for limit in (None, 1e-4)
    ]
    assert updates == [4, 1]


def test_schedules_and_diagnostics_are_logged():
    settings = "algo.learning_rate=0.004 algo.clip_schedule=cosine"
    rows = rows_of(train(f"algo=ppo {toy('Match')} {SMALL_PPO} {settings}")["out"])
    assert [row["train/learning_rate"] for row in rows] == pytest.approx([4e-3, 3e-3, 2e-3, 1e-3])
    clip_ranges = [row["train/clip_range"] for row in rows]
    assert clip_ranges == pytest.approx([0.2, 0.1707, 0.1, 0.0293], abs=1e-4)
    assert rows[0]["train/entropy"] == pytest.approx(0.693, abs=0.01)
    assert rows[0]["rollout/length_mean"] == 1
    diagnostics = "policy_loss value_loss approx_kl clip_fraction explained_variance grad_norm"
    assert {f"train/{name}" for name in diagnostics.split()} <= rows[0].keys()
