"""FlashSAC's parts, against values worked by hand and against PyTorch's own."""

import copy
import math

import pytest
import torch
from torch import nn

from rl_runner.agents.flash_sac import losses
from rl_runner.agents.flash_sac.agent import held_noise
from rl_runner.agents.flash_sac.trunk import BatchNorm, UnitLinear
from rl_runner.networks.normalizers import BoundedRewardScaler
from tests.agents.building import build
from tests.helpers import TINY_FLASH_SAC, toy

BINS = torch.linspace(-2, 2, 5)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-2, -1, 0, 1, 2], [0.1, 0.2, 0.3, 0.4, 0]),
        ([-0.5, 0, 0.5, 1, 1.5], [0, 0.05, 0.05 + 0.2 + 0.15, 0.15 + 0.4, 0]),
        ([-9, -2.1, 1.75, 2, 9], [0.3, 0, 0, 0.075, 0.225 + 0.4]),
    ],
)
def test_the_projection_splits_each_atom_between_its_two_bins(values, expected):
    probs = torch.tensor([[0.1, 0.2, 0.3, 0.4, 0]])
    projected = losses.project(probs, torch.tensor([values]).float(), limit=2)
    assert projected[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_a_target_takes_the_lower_twin_and_a_termination_only_its_reward():
    sure_of_one, split = torch.eye(5)[3], torch.tensor([0.5, 0, 0, 0, 0.5])
    first_twin = torch.stack([sure_of_one, split, split])
    second_twin = torch.stack([split, sure_of_one, split])
    target = losses.soft_target(
        next_probs=torch.stack([first_twin, second_twin]),
        bins=BINS,
        reward=torch.tensor([0.25, 0.25, -0.75]),
        discount=torch.tensor([0.5, 0.5, 0]),
        bonus=torch.tensor([0.5, 0.5, 9]),
        limit=2,
    )
    # The split twin has the lower mean, and its atoms move to 0.25 + 0.5 (±2 + 0.5).
    expected = [[0, 0.25, 0.25, 0.25, 0.25], [0, 0.25, 0.25, 0.25, 0.25], [0, 0.75, 0.25, 0, 0]]
    torch.testing.assert_close(target, torch.tensor(expected))


def test_the_critic_loss_is_the_twins_mean_cross_entropy():
    logits = torch.tensor([[[0, math.log(3)]], [[5.0, 5]]])
    expected = (math.log(4) - 0.5 * math.log(3) + math.log(2)) / 2
    assert losses.critic_loss(logits, torch.tensor([[0.5, 0.5]])) == pytest.approx(expected)


def test_batch_norm_keeps_the_statistics_that_pytorchs_does():
    ours, theirs = BatchNorm(3), nn.BatchNorm1d(3, momentum=BatchNorm.momentum)
    for x in 5 + torch.randn(4, 40, 3) * torch.tensor([0.1, 1, 3]):
        torch.testing.assert_close(ours(x), theirs(x))
    torch.testing.assert_close(ours.eval()(x), theirs.eval()(x))


def test_noise_is_held_for_k_steps_in_proportion_to_one_over_k_squared():
    noise, left, history = torch.zeros(20_000, 2), torch.zeros(20_000, 1), []
    for _ in range(5):
        noise, left = held_noise(noise, left, longest=3)
        history.append(noise)
    held = (torch.stack(history) == history[0]).all(-1).sum(0)
    shares = held.bincount() / len(held)
    assert shares.tolist() == pytest.approx([0, 36 / 49, 9 / 49, 4 / 49], abs=0.01)
    assert float(noise.std()) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("rewards", "divisor"), [([-3, 3], 3), ([10, 10], 10 / 5), ([0, 0], 1), ([1e-9, 1e-9], 2e-10)]
)
def test_rewards_are_divided_by_the_std_or_by_a_fifth_of_the_greatest_sum(rewards, divisor):
    scaler, never = BoundedRewardScaler(limit=5), torch.zeros(1, 2, dtype=torch.bool)
    scaler.update(torch.tensor([rewards]).float(), never, torch.zeros(2), gamma=0.9)
    assert float(scaler(torch.ones(()))) == pytest.approx(1 / divisor)


@pytest.mark.parametrize("layers", ["", "algo.residual=true algo.joint_batch=true"])
def test_updates_are_traced_keep_unit_rows_and_move_the_actor_half_as_often(layers):
    agent = build(f"{TINY_FLASH_SAC} {layers}")
    before, optimizers = copy.deepcopy(agent.policy.state_dict()), agent.updater.optimizers
    updates = sum(agent.iterate(0).statistics["updates"] for _ in range(4))
    assert agent.runtime.report()["plain"] == {}
    assert optimizers["critic"].steps == updates == 2 * optimizers["actor"].steps
    moments = [(name, v) for name, v in agent.policy.named_buffers() if name.endswith("moments")]
    learnt = [*agent.policy.named_parameters(), *moments]
    assert [name for name, now in learnt if now.equal(before[name])] == []
    for layer in (*agent.policy.actor.modules(), *agent.policy.critics.modules()):
        if isinstance(layer, UnitLinear):
            torch.testing.assert_close(layer.weight.norm(dim=1), torch.ones(layer.out_features))


def summed_rewards(agent):
    """Play 64 steps of each env, and return the most rewards that a target then sums."""
    goal = agent.replay.added + 64
    while agent.replay.added < goal:
        agent.iterate(0)
    return max(int(steps["length"].max()) for steps, _ in agent.minibatches(4))


@pytest.mark.parametrize(
    ("actions", "keys", "expected"), [(9, "", 3), (10, "", 1), (10, "algo.n_steps=2", 2)]
)
def test_only_a_large_task_that_never_terminates_has_targets_of_one_step(actions, keys, expected):
    task = toy("Steady", continuous=True, actions=actions)
    assert summed_rewards(build(f"{TINY_FLASH_SAC} {task} {keys}")) == expected


@pytest.mark.parametrize(
    ("actions", "keys", "expected"), [(9, "", 1), (10, "", 4), (10, "algo.n_steps=1", 1)]
)
def test_such_a_task_has_four_updates_for_each_step(actions, keys, expected):
    task = toy("Steady", continuous=True, actions=actions)
    keys += " env.num_envs=2 algo.train_freq=4 algo.gradient_steps=null algo.learning_starts=16"
    agent = build(f"{TINY_FLASH_SAC} {task} {keys} algo.fused=false")
    agent.iterate(0)
    iteration = agent.iterate(0)
    assert iteration.statistics["updates"] == expected * iteration.steps > 0


@pytest.mark.parametrize("network", ["mlp", "gru"])
@pytest.mark.slow
def test_the_first_termination_lengthens_the_targets_also_after_a_resume(network):
    task = toy("Steady", continuous=True, actions=10, falls_at=100)
    agent, resumed = (build(f"{TINY_FLASH_SAC} {task} network={network}") for _ in range(2))
    assert [summed_rewards(agent) for _ in range(3)] == [1, 3, 3]
    assert "critic_loss" in agent.runtime.report()["fast"]
    resumed.load_state_dict(agent.state_dict())
    assert summed_rewards(resumed) == 3


@pytest.mark.parametrize("algo", ["flash_sac", "sac_discrete"])
@pytest.mark.parametrize("network", ["gru network.previous_action=true", "ltc"])
def test_a_memory_rebuilt_from_the_replay_is_the_one_that_acting_had(algo, network):
    task = toy("Cue", continuous=algo == "flash_sac")
    waiting = "algo.learning_starts=9999 algo.normalize_observation=false algo.burn_in=4"
    agent = build(f"algo={algo} network={network} {task} {waiting} env.num_envs=4")
    tower, outputs = agent.policy.actor.tower, []

    def act(observation, state, first):
        outputs.append(tower.step(observation, state[:, : tower.state_size], first)[0])
        decision = agent.act(observation, state, first)
        label = 4 * len(outputs) - 4 + torch.arange(4)
        return decision._replace(extras=decision.extras | {"label": label})

    collector = agent.collector
    agent.replay.add(collector.review(collector.play(collector.player(act), 30)))
    batch = agent.batch(agent.replay.sample(200))
    recalled = tower.recall(batch.observation, batch.past)
    torch.testing.assert_close(recalled, torch.cat(outputs)[batch.extras["label"]])


@pytest.mark.parametrize("rescales", [False, True])
def test_the_published_recipe_keeps_each_norms_length(rescales):
    keys = "algo=flash_sac env=pendulum preset=paper_cpu algo.actor_width=4 algo.critic_width=4"
    keys += " algo.batch_size=8 algo.learning_starts=16 algo.learning_rate=0.05 algo.fused=false"
    agent = build(f"{keys} algo.rescale_norms={rescales}")
    for _ in range(8):
        agent.iterate(0)
    layers = [*agent.policy.actor.modules(), *agent.policy.critics.modules()]
    norms = [[*own.parameters()] for own in layers if isinstance(own, BatchNorm | torch.nn.RMSNorm)]
    squares = torch.stack([torch.cat(parts).square().sum() / len(parts[0]) for parts in norms])
    assert len(norms) == 3 * 6
    assert torch.allclose(squares, torch.ones(18)) == rescales


@pytest.mark.parametrize(("restarts", "last_sum"), [(False, 1.75), (True, 1.0)])
def test_reward_sums_restart_at_a_time_limit_only_if_asked(restarts, last_sum):
    keys = f"algo=flash_sac env=pendulum env.num_envs=1 algo.gamma=0.5 algo.restart_sums={restarts}"
    agent, truncated = build(keys), torch.tensor([[False], [True], [False]])
    steps = {"reward": torch.ones(3, 1), "terminated": truncated & False, "truncated": truncated}
    agent.observe_rewards(steps, None)
    assert agent.reward_sums.item() == 0.5 * last_sum


@pytest.mark.parametrize(
    ("actions", "keys", "widths"),
    [(1, "", [64, 64]), (10, "", [128, 128]), (10, "algo.actor_width=8", [8, 128])],
)
def test_the_networks_are_wider_on_a_larger_task(actions, keys, widths):
    task = toy("Steady", continuous=True, actions=actions)
    policy = build(f"algo=flash_sac algo.buffer_size=1000 {task} {keys}").policy
    trunks = policy.actor.trunk, policy.critics.twins[0]
    assert [trunk.head.in_features for trunk in trunks] == widths
