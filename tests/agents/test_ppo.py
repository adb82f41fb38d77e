"""PPO's mathematics, on rollouts of the real collector."""

from pathlib import Path

import pytest
import torch
from torch import nn

from rl_runner.agents.ppo.config import PpoConfig
from rl_runner.agents.ppo.losses import clipped_policy_loss
from rl_runner.envs.drone.config import DroneConfig
from rl_runner.interfaces import Core
from rl_runner.run.config import SCHEMAS
from tests.agents.building import agent_for, collect
from tests.helpers import SMALL_PPO, assert_same_tensors, rows_of, tensors_of, toy, train

NETWORKS = [name for name in SCHEMAS["network"] if name not in ("afterstate", "opd")]


def make_agent(network, device="cpu", **settings):
    """With 64 staggered drones, every few steps hold a time limit."""
    config = PpoConfig(n_steps=32, sequence_length=8, batch_size=512, n_epochs=1, **settings)
    env = DroneConfig(interval_jitter=0.5).build(64, training=True)
    return agent_for(config, env, SCHEMAS["network"][network](), device)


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
    policy, learn, checked = agent.policy, agent.updater.learn, []
    with torch.no_grad():
        policy.head.mean.weight.normal_(0, 0.2)  # Now a wrong state would show.

    def checking(minibatches):
        for others in agent.rollout.minibatches(512, length=8):
            batch = agent.batch(others)
            distribution, value, *_ = policy(batch.observation, batch.state, batch.first)
            log_prob = policy.head.log_prob(distribution, batch.extras["sample"])
            torch.testing.assert_close(log_prob, batch.extras["log_prob"], rtol=0, atol=1e-4)
            torch.testing.assert_close(value, batch.extras["value"], rtol=0, atol=1e-4)
            checked.append(bool(batch.first[1:].any()))
        learn(minibatches)

    monkeypatch.setattr(agent.updater, "learn", checking)
    for _ in range(3):
        agent.iterate(progress=0)
    assert len(checked) == 12
    assert any(checked), "no sequence held a reset"


@pytest.mark.parametrize("network", ["mlp", "ltc", "lstm"])
@torch.no_grad()
def test_a_time_limit_bootstraps_from_the_true_final_observation(network, monkeypatch):
    agent, steps = make_agent(network, normalize_reward=False, gamma=0.9), []
    step = agent.collector.env.step
    monkeypatch.setattr(agent.collector.env, "step", lambda a: steps.append(step(a)) or steps[-1])
    rollout = collect(agent)
    returns = agent.targets(rollout)[0]["return"]
    assert rollout["truncated"].any()
    for t, env in rollout["truncated"].nonzero().tolist():
        value = agent.value_of(
            steps[t].final_observation.at([env]), rollout["next.state"][t, [env]]
        )
        expected = steps[t].reward[env].item() + 0.9 * value.item()
        assert returns[t, env].item() == pytest.approx(expected, abs=1e-5)


def test_the_actor_never_sees_the_privileged_view():
    agent = make_agent("ltc")
    seen, state, first = agent.collector.playing
    changed = seen._replace(privileged=seen.privileged + 1)
    before, after = (agent.policy(view.at(None), state, first[None]) for view in (seen, changed))
    assert torch.equal(before[0], after[0])
    assert not torch.equal(before[1], after[1])


def test_threads_do_not_change_the_weights():
    sizes = "env.num_envs=390 algo.n_steps=8 algo.n_minibatches=1 steps=4000 eval.episodes=0"
    folders = [train(f"{sizes} threads={threads}")["out"] for threads in (1, 3)]
    assert_same_tensors(*map(tensors_of, folders))


@pytest.mark.parametrize(("limit", "expected"), [(10.0, 10), (None, 316)])
def test_a_first_reward_after_many_zeros_is_clipped(limit, expected):
    agent = make_agent("mlp", clip_reward=limit, gamma=0)
    agent.policy.reward_scaler.sums.update(torch.zeros(100_000 - 32 * 64))
    rollout = collect(agent)
    rollout["reward"].zero_()[0, 0] = 1
    assert agent.scaled_rewards(rollout).max().item() == pytest.approx(expected, abs=0.5)


class Dropped(Core):
    def __init__(self, input_size):
        super().__init__()
        self.state_size, self.output_size = 0, 8
        self.layers = nn.Sequential(nn.Linear(input_size, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))

    def forward(self, x, state, first, elapsed):
        return self.layers(x[0])[None], state


@pytest.mark.parametrize("algo", ["ppo", "sb3_ppo"])
def test_dropout_and_batch_norm_act_in_the_loss_as_they_do_in_sb3(algo):
    Path("mine/network").mkdir(parents=True)
    Path("mine/network/dropped.yaml").write_text(
        f"_target_: {__name__}.Dropped\nfeed_forward: true"
    )
    settings = f"network=dropped {toy('Match')} {SMALL_PPO} eval.episodes=0 algo.learning_rate=0.05"
    folder = train(f"algo={algo} {settings}", config_dir="mine")["out"]
    train(f"resume={folder} trust=true steps=1024 algo.learning_rate=1e-30")
    assert rows_of(folder)[-1]["train/approx_kl"] > 1e-3  # Only the layers' modes can move it.
    counts = [v for name, v in tensors_of(folder).items() if name.endswith("num_batches_tracked")]
    assert counts
    assert all(count >= 32 for count in counts)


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
    assert rows[0]["train/entropy"] == pytest.approx(0.693, abs=0.03)  # It has begun to fall.
    assert rows[0]["rollout/length_mean"] == 1
    diagnostics = "policy_loss value_loss approx_kl clip_fraction explained_variance grad_norm"
    assert {f"train/{name}" for name in diagnostics.split()} <= rows[0].keys()
