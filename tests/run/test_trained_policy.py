"""`load_policy` and its `predict`."""

import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy

import rl_runner
from rl_runner.adapters.seeding import env_seeds
from rl_runner.run.randomness import Stream, derive_seed
from tests.helpers import SMALL_PPO, toy, train
from tests.tasks import Match

OBSERVATIONS = np.random.default_rng(0).normal(size=(3, 12))


def test_predict_flies_the_episode_that_evaluation_scored(drone_run):
    policy, env = rl_runner.load_policy(drone_run), gymnasium.make("rl_runner/Drone3D-v0")
    observation, _ = env.reset(seed=env_seeds(derive_seed(1, Stream.SCORING, 1), 1)[0])
    state, total, ended = None, 0.0, [False]
    while not any(ended):
        action, state = policy.predict(observation, state)
        observation, reward, *ended, _ = env.step(action)
        total += reward
    assert total == pytest.approx(rl_runner.evaluate(drone_run, episodes=1)["return_mean"])


def test_a_batch_gives_a_batch_and_predicting_changes_nothing(drone_run):
    policy = rl_runner.load_policy(drone_run / "checkpoints/last.safetensors")
    actions, states = policy.predict(OBSERVATIONS)
    policy.predict(1000 * OBSERVATIONS)
    action, state = policy.predict(OBSERVATIONS[1])
    assert (actions.shape, action.shape, action.dtype) == ((3, 4), (4,), np.float32)
    np.testing.assert_allclose(action, actions[1], atol=1e-6)
    np.testing.assert_allclose(state[0], states[1], atol=1e-6)


def test_the_state_carries_on_unless_an_episode_starts(drone_run):
    predict = rl_runner.load_policy(drone_run).predict
    _, fresh = predict(OBSERVATIONS)
    _, later = predict(OBSERVATIONS, fresh, np.array([True, False, False]))
    assert (later == fresh).all(axis=1).tolist() == [True, False, False]
    np.testing.assert_array_equal(predict(OBSERVATIONS, fresh)[1][1:], later[1:])
    assert not np.allclose(predict(OBSERVATIONS, elapsed=0.2)[1], fresh)


@pytest.mark.filterwarnings("ignore:Evaluation environment is not wrapped")
def test_stable_baselines3_can_evaluate_it(drone_run):
    env = gymnasium.make("rl_runner/Drone3D-v0")
    mean, _ = evaluate_policy(rl_runner.load_policy(drone_run), env, n_eval_episodes=2)
    assert 0 < mean < 500


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"observation": np.zeros(11)}, "has the shape"),
        ({"observation": np.full(12, np.nan)}, "NaN"),
        ({"observation": np.zeros(12), "state": np.zeros((1, 5))}, "state has the shape"),
        ({"observation": np.zeros(12), "action_masks": [1, 0]}, "needs discrete actions"),
        ({"observation": np.zeros(12), "elapsed": -1}, "elapsed"),
    ],
)
def test_bad_arguments_are_named(drone_run, arguments, words):
    with pytest.raises(rl_runner.UserError, match=words):
        rl_runner.load_policy(drone_run).predict(**arguments)


def test_nested_observations_and_masks():
    task = toy("Match", observation="nested", action="offset")
    policy = rl_runner.load_policy(train(f"algo=ppo {task} {SMALL_PPO}")["out"], trust=True)
    observation, _ = Match(observation="nested").reset(seed=0)
    for legal, action in zip(np.eye(3), (-5, -4, -3), strict=True):
        assert policy.predict(observation, deterministic=False, action_masks=legal) == (
            action,
            None,
        )
    with pytest.raises(rl_runner.UserError, match="no legal action"):
        policy.predict(observation, action_masks=[0, 0, 0])
