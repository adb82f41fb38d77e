"""The execution task: worked rewards, the baselines, and no look-ahead."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from rl_runner import UserError
from rl_runner.envs.execution import outcomes, schedules
from rl_runner.envs.execution.batch import ExecutionBatch
from rl_runner.envs.execution.config import ExecutionConfig
from rl_runner.envs.execution.market import SyntheticMarket, fit_statistics
from rl_runner.run.config import EvalConfig
from rl_runner.run.evaluation.episodes import baseline_results

FLAT = np.ones((1, 240, 6), np.float32)
EARLY_HIGH = FLAT.copy()
EARLY_HIGH[:, :30, :5] = 1.01


def order_on(day, **settings):
    config = ExecutionConfig(**settings)
    config.prepare()
    market = SyntheticMarket(config)
    market.length = day.shape[1]
    env = ExecutionBatch(config, market, num_envs=1)
    env.begin(np.arange(1), day, np.arange(1))
    return env


def execute(env, actions):
    """Returns the summed reward and the last step. An action is quarters, or a baseline's name."""
    total = 0
    for action in actions:
        step = env.step(
            env.baselines()[action](None) if action == "twap" else torch.tensor([action])
        )
        total += step.reward.item()
        assert not step.truncated
    assert step.terminated
    return total, step


@pytest.mark.parametrize(
    ("day", "side", "actions", "reward", "advantage"),
    [
        (FLAT, "sell", ["twap"] * 8, -0.004167, 0),
        (FLAT, "sell", [1, 1, 1, 1], -0.008333, 0),
        (FLAT, "sell", [4], -0.033333, 0),
        (FLAT, "sell", [0] * 8, -0.033333, 0),  # the last step trades all that remains
        (FLAT, "sell", [3, 4], -0.020833, 0),  # the second is cut to one quarter
        (EARLY_HIGH, "sell", [4], 0.8406, 87.39),
        (EARLY_HIGH, "buy", [4], -0.9072, -87.39),
    ],
)
def test_worked_rewards(day, side, actions, reward, advantage):
    total, step = execute(order_on(day, side=side), actions)
    assert total == pytest.approx(reward, rel=1e-4)
    assert step.metrics["pa_bps"].item() == pytest.approx(advantage, abs=0.005)
    assert step.metrics["fill_rate"].item() == 1


SHORT = FLAT[:, :75].copy()  # Its steps have 30, 30 and 15 bars.
SHORT[:, 60:, :5] = 1.01


@pytest.mark.parametrize(
    ("actions", "reward", "advantage"),
    [
        (["twap"] * 3, -1 / 75, 0),
        ([0, 0, 0], 0.7984 - 1 / 15, 79.84),
        ([4], -0.1996 - 1 / 30, -19.96),
    ],
)
def test_a_short_last_step_trades_only_its_own_bars(actions, reward, advantage):
    total, step = execute(order_on(SHORT), actions)
    assert total == pytest.approx(reward, rel=1e-3)
    assert step.metrics["pa_bps"].item() == pytest.approx(advantage, abs=0.005)
    assert step.metrics["fill_rate"].item() == 1


def test_a_short_last_step_is_padded_and_ends_on_the_days_last_bar():
    day = SHORT.copy()
    day[0, -1, 5] = 20
    env = order_on(day, volume_limit=0.01, size_log_mean=0, size_log_std=0)
    _, step = execute(env, [0, 0, 0])
    assert step.metrics["fill_rate"].item() == pytest.approx(14 * 0.01 + 0.2)
    bars, private, _ = step.final_observation.privileged[0].split([90 * 6, 4 * 2, 1])
    assert bars.view(90, 6).any(1).tolist() == [True] * 75 + [False] * 15
    assert private[1::2].tolist() == pytest.approx([0, 0.4, 0.8, 1])
    assert env.render_ending().shape == env.render().shape


def test_hindsight_knows_that_a_short_step_has_more_impact():
    # A quarter costs 0.21 bps in the long step and 1.25 in the short one, where it gains 1.5.
    assert schedules.hindsight(np.repeat([[0, 6.0]], [30, 5], 1), 100).tolist() == [[3, 1]]


def test_a_limit_returns_the_shortfall_and_charges_what_is_left():
    day = FLAT.copy()
    day[0, -1, 5] = 20
    env = order_on(day, volume_limit=0.01, size_log_mean=0, size_log_std=0)  # a bar fills 1%
    first = env.step(torch.tensor([4]))
    assert first.observation.features[0, 1440:1444].tolist() == pytest.approx([1, 0, 0.7, 0.125])
    total, step = execute(env, [0] * 7)
    # 59 bars fill 1% each and the last fills 20%, which leaves 21%.
    assert step.metrics["fill_rate"].item() == pytest.approx(0.79)
    assert first.reward.item() + total == pytest.approx(-(59 * 0.01**2 + 0.2**2 + 0.21**2))


@pytest.mark.parametrize("side", ["sell", "buy"])
@pytest.mark.parametrize("k", range(8))
def test_the_students_view_holds_nothing_of_the_future(k, side):
    market, random = ExecutionConfig().build(1, True).market, np.random.default_rng(k)
    day, other = (market.draw(random, 1)[0] for _ in range(2))
    other[:, : 30 * k] = day[:, : 30 * k]
    envs = [order_on(bars, side=side, volume_limit=0.001) for bars in (day, other)]
    for env in envs:
        for step in range(k):
            env.step(torch.tensor([step % 2]))
    this, that = (env.observe() for env in envs)
    assert torch.equal(this.features, that.features)
    assert not torch.equal(this.privileged, that.privileged)
    assert torch.equal(this.features[:, : 180 * k], this.privileged[:, : 180 * k])
    assert torch.equal(this.features[:, 1440:], this.privileged[:, 1440:])


def test_a_buy_is_shown_mirrored():
    day = FLAT * np.float32([1.001, 1.003, 0.999, 1.002, 1.001, np.e - 1])
    sell, buy = (order_on(day, side=s, statistics=[1, 0.001, 0, 0.1]) for s in ("sell", "buy"))
    assert sell.orders["shown"][0, 0] == pytest.approx([1, 3, -1, 2, 1, 3.5], abs=1e-3)
    assert buy.orders["shown"][0, 0] == pytest.approx([-1, 1, -3, -2, -1, 3.5], abs=1e-3)


def test_statistics_are_robust_and_never_zero():
    days = FLAT[:, :5] * np.float32([1, 2, 3, 4, 1000])[:, None]
    days[..., 5] = 0
    assert fit_statistics(days) == pytest.approx([3, 1.4826, 0, 1e-6])


@pytest.mark.parametrize(("theta", "advantage", "reward"), [(0, 48, 0.45), (0.01, 34.4, 0.315)])
def test_baselines_on_the_synthetic_market(theta, advantage, reward):
    env = ExecutionConfig(predictability=theta).build(1000, training=False)
    results = baseline_results(env, EvalConfig(episodes=2000), seed=1)["baselines"]
    best, twap = results["hindsight"], results["twap"]
    assert best["pa_bps"] == pytest.approx(advantage, abs=3 * best["pa_bps_stderr"])
    assert best["return_mean"] == pytest.approx(reward, abs=0.02)
    assert (twap["pa_bps"], twap["gain_loss_ratio"], twap["orders"]) == (0, None, 2000)
    for name in ("vwap", "almgren_chriss"):  # no fixed schedule profits
        assert 0 < abs(results[name]["pa_bps"]) < 3 * results[name]["pa_bps_stderr"]


def test_training_repeats_its_few_days_and_evaluation_never_meets_them():
    def days(training, seed, **keys):
        env = ExecutionConfig(training_days=3, **keys).build(50, training)
        return {day.numpy().tobytes() for day in env.reset(seed).privileged}

    few = days(True, seed=0)
    assert (len(few), days(True, seed=1)) == (3, few)
    assert len(days(False, seed=0) - few) == 50
    assert not few & days(True, seed=0, market_seed=1)
    with pytest.raises(UserError, match="Leave out one of them"):
        ExecutionConfig(training_days=3, data="bars.csv")


def test_schedules_match_worked_values():
    expected = [1 - np.sinh(1) / np.sinh(2), np.sinh(1) / np.sinh(2)]
    assert schedules.almgren_chriss(2, urgency=2) == pytest.approx(expected)
    assert schedules.almgren_chriss(2, urgency=0) == pytest.approx([0.5, 0.5])
    volumes = np.float32([[1, 3], [50, 50], [0, 0]])[..., None] * np.ones(6)
    assert schedules.vwap(volumes) == pytest.approx([0.375, 0.625])
    # A second quarter in one step costs 1.67 bps more than a first, and a third 3.33.
    assert schedules.hindsight(np.repeat([[2.0, 0, -9, 0]], 30, 1), 100).tolist() == [[2, 1, 0, 1]]


def test_the_error_is_clustered_by_date():
    advantages = np.array([4.0, 2, -1, -1])
    assert outcomes.summarize(advantages, np.array([7, 7, 9, 9])) == pytest.approx(
        {"pa_bps": 1, "pa_bps_stderr": 2, "gain_loss_ratio": 3, "orders": 4}
    )
    alone = outcomes.summarize(advantages, np.arange(4))["pa_bps_stderr"]
    assert alone == pytest.approx(advantages.std(ddof=1) / 2)


def test_it_is_a_gymnasium_environment():
    env = gymnasium.make("rl_runner/Execution-v0", side="both", render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    before = env.render()
    observation, _, terminated, _, info = env.step(4)
    assert (terminated, info["fill_rate"], observation["step"].item()) == (True, 1, 1)
    assert [(p == (255, 140, 0)).all(2).any() for p in (before, env.render())] == [False, True]
