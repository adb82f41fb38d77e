"""Each agent must learn tiny tasks whose best return is known."""

import math

import pytest
import torch

import rl_runner
from rl_runner.interfaces import Observation
from tests.helpers import rows_of, toy, train

RECURRENT = ["ltc", "cfc", "lstm", "gru"]
QUICK = "eval.every=0 eval.episodes=100 algo.n_steps=16 algo.batch_size=128 algo.n_epochs=4"


def learnt(overrides):
    return train(overrides)["eval"]["return_mean"]


def ppo(network, task, steps):
    rate = 0.03 if network == "ltc" else 0.01
    return f"algo=ppo network={network} {task} {QUICK} algo.learning_rate={rate} steps={steps}"


def first_value(summary, **parts):
    policy = rl_runner.load_policy(summary["out"], trust=True)._policy
    seen = Observation(**{name: torch.tensor([[values]]) for name, values in parts.items()})
    return policy.values(seen, torch.zeros(1, 0), torch.tensor([[True]])).item()


@pytest.mark.parametrize(
    "kind",
    "huge tiny scalar grid picture discrete multi_discrete multi_binary nested".split(),  # noqa: SIM905
)
@pytest.mark.slow
def test_ppo_reads_each_kind_of_observation(kind):
    assert learnt(f"algo=ppo {toy('Match', observation=kind)} {QUICK} steps=2048") == 1


@pytest.mark.parametrize("kind", ["offset", "lopsided", "matrix", "multi_discrete", "multi_binary"])
def test_ppo_acts_in_each_kind_of_space(kind):
    # A constant action earns at most 0.7. The task itself checks that each is inside its space.
    settings = f"{QUICK} algo.log_std_init=-1.5 steps=3072"
    assert learnt(f"algo=ppo {toy('Match', action=kind)} {settings}") > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("worth", [1e-9, 1e6])
def test_the_defaults_learn_at_any_scale_of_reward(worth):
    task = toy("Match", action="lopsided", worth=worth)
    assert learnt(f"algo=ppo preset=none {task} eval.every=0 steps=12000") > 0.9 * worth


@pytest.mark.slow
@pytest.mark.parametrize("network", RECURRENT)
def test_the_defaults_let_a_recurrent_network_remember_a_cue(network):
    settings = "preset=none steps=12000 eval.every=0 eval.episodes=100"
    assert learnt(f"algo=ppo network={network} {toy('Cue')} {settings}") == 1


def test_an_mlp_cannot_remember_the_cue_though_its_critic_is_told():
    assert 0.35 < learnt(ppo("mlp", toy("Cue", privileged=True), 8192)) < 0.65


@pytest.mark.slow
@pytest.mark.parametrize(("network", "can"), [("ltc", True), ("cfc", True), ("gru", False)])
def test_liquid_networks_use_the_elapsed_time(network, can):
    assert (learnt(ppo(network, toy("Pause"), 6144)) > 0.9) == can


def test_a_value_runs_on_past_the_time_limit():
    settings = "algo.gamma=0.8 algo.normalize_reward=false"
    summary = train(f"{ppo('mlp', toy('Steady'), 8192)} {settings}")
    # If the limit of five steps ended the returns, the value would be near 2.3.
    assert first_value(summary, features=[0.0]) == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(
    ("network", "task"), [*((n, "Masked") for n in ["mlp", *RECURRENT]), ("mlp", "MaskedByMethod")]
)
def test_a_masked_action_is_never_taken(network, task):
    assert learnt(ppo(network, toy(task), 2048)) == 5


PQN = (
    "algo=pqn env.num_envs=16 algo.n_steps=8 algo.n_minibatches=2 algo.learning_rate=3e-3 "
    "eval.every=0"
)


@pytest.mark.parametrize(("task", "best"), [(toy("Match", action="offset"), 1), (toy("Masked"), 5)])
def test_pqn_learns(task, best):
    assert learnt(f"{PQN} {task} algo.exploration_fraction=0.5 steps=4096") == best


def test_pqn_bootstraps_at_the_time_limit():
    summary = train(f"{PQN} {toy('Steady')} algo.gamma=0.8 steps=8192")
    assert rows_of(summary["out"])[-1]["train/q"] == pytest.approx(5, abs=0.1)


OFF_POLICY = "network.hidden_sizes=[32] algo.batch_size=64 algo.learning_rate=5e-3"
DETERMINISTIC = (
    "network.hidden_sizes=[64,64] algo.batch_size=64 algo.gradient_steps=4 algo.action_noise=0.3"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "action", "settings"),
    [
        ("sac", "lopsided", f"{OFF_POLICY} algo.gradient_steps=2 algo.ent_coef=0.01"),
        ("td3", "lopsided", DETERMINISTIC),
        ("ddpg", "matrix", DETERMINISTIC),
        ("dqn", "offset", OFF_POLICY),
        ("a2c", "multi_binary", "algo.learning_rate=3e-3"),
        ("sb3_ppo", "multi_discrete", "algo.n_steps=16 algo.n_epochs=3 algo.learning_rate=3e-3"),
    ],
)
def test_each_stock_algorithm_learns(algo, action, settings):
    task = toy("Match", observation="discrete", action=action)
    assert learnt(f"algo={algo} {task} steps=2500 eval.every=0 {settings}") > 0.9


SAC_DISCRETE = f"algo=sac_discrete {OFF_POLICY} algo.learning_starts=100 eval.every=0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "best"),
    [
        (toy("Match", action="offset", observation="huge"), 1),
        (toy("Match", action="multi_discrete"), 1),
        (f"{toy('Match', observation='picture')} algo.learning_rate=1e-3", 1),
        (toy("Match", action="multi_binary"), 1),
        (toy("Masked"), 5),
    ],
)
def test_discrete_sac_learns(task, best):
    assert learnt(f"{SAC_DISCRETE} {task} steps=2048") == best


def test_discrete_sac_finds_the_soft_value_past_the_time_limit():
    fixed = "algo.ent_coef=0.5 algo.target_entropy_share=null algo.gamma=0.8 algo.tau=0.3"
    summary = train(f"{SAC_DISCRETE} {toy('Steady')} {fixed} network.activation=tanh steps=4096")
    # Each later step adds the entropy of a fair coin, at a temperature of a half.
    expected = 1 + 0.8 * (1 + 0.5 * math.log(2)) / (1 - 0.8)
    assert rows_of(summary["out"])[-1]["train/q"] == pytest.approx(expected, abs=0.1)


@pytest.mark.slow
def test_discrete_sac_steers_its_entropy_to_a_share_of_the_legal_actions():
    settings = "algo.target_entropy_share=0.8 algo.gamma=0 algo.ent_coef=1.5 steps=8192"
    last = rows_of(train(f"{SAC_DISCRETE} {toy('Masked')} {settings}")["out"])[-1]
    assert last["train/entropy"] == pytest.approx(0.8 * math.log(3), abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["gru", "ltc algo.privileged_critic=true"])
def test_discrete_sac_remembers_a_cue(network):
    settings = f"{toy('Cue', privileged=True)} algo.learning_rate=0.01 algo.gradient_steps=2"
    quick = "algo.learning_starts=100 algo.sequence_length=4 eval.every=0 eval.episodes=50"
    assert learnt(f"algo=sac_discrete network={network} {settings} {quick} steps=4096") == 1


FLASH_SAC = (
    "algo=flash_sac algo.actor_width=16 algo.critic_width=32 algo.batch_size=64 env.num_envs=4 "
    "algo.train_freq=4 algo.gradient_steps=8 algo.learning_starts=200 algo.learning_rate=5e-3 "
    "eval.every=0 eval.episodes=50"
)


@pytest.mark.parametrize(
    ("observation", "action", "worth"),
    [
        ("box", "lopsided", 1),
        pytest.param("huge", "matrix", 1e6, marks=pytest.mark.slow),
        pytest.param("tiny", "lopsided", 1e-9, marks=pytest.mark.slow),
    ],
)
def test_flash_sac_learns_at_any_scale(observation, action, worth):
    task = toy("Match", observation=observation, action=action, worth=worth)
    assert learnt(f"{FLASH_SAC} {task} steps=3072") > 0.95 * worth


@pytest.mark.parametrize("n_steps", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_flash_sac_finds_the_value_past_the_time_limit(n_steps):
    settings = f"algo.gamma=0.8 algo.tau=0.1 algo.ent_coef=1e-4 algo.n_steps={n_steps} steps=2048"
    summary = train(f"{FLASH_SAC} {toy('Steady', continuous=True)} {settings}")
    assert rows_of(summary["out"])[-1]["train/q"] == pytest.approx(5, abs=0.15)


@pytest.mark.slow
def test_flash_sac_steers_its_entropy_to_that_of_the_target_std():
    task = toy("Match", action="lopsided")
    summary = train(f"{FLASH_SAC} {task} algo.target_std=0.1 steps=6000")
    expected = 2 * 0.5 * math.log(2 * math.pi * math.e * 0.1**2)
    assert rows_of(summary["out"])[-1]["train/entropy"] == pytest.approx(expected, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["mlp", *RECURRENT])
def test_flash_sac_remembers_a_cue_only_with_a_memory(network):
    task = toy("Cue", continuous=True, privileged=True)
    score = learnt(f"{FLASH_SAC} network={network} {task} algo.sequence_length=4 steps=2048")
    assert score < 0.7 if network == "mlp" else score == 1


@pytest.mark.slow
def test_a_stock_algorithm_bootstraps_at_the_time_limit():
    settings = f"{OFF_POLICY} algo.gamma=0.8 algo.target_update_interval=64 eval.every=0"
    summary = train(f"algo=dqn {toy('Steady')} steps=2500 {settings}")
    q_network = rl_runner.load_policy(summary["out"], trust=True)._policy.stock.q_net
    assert q_network(torch.zeros(1, 1)).max().item() == pytest.approx(5, abs=0.2)
