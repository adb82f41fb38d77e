from contextlib import closing

import pytest
import torch

from rl_runner.adapters.envpool_task import EnvPoolConfig
from rl_runner.errors import UserError
from tests.helpers import train

pytest.importorskip("envpool")


def test_no_step_is_spent_on_a_reset_and_the_seed_decides_the_episodes():
    def play(seed):
        observation, steps = env.reset(seed), []
        for _ in range(40):
            steps.append(step := env.step(torch.ones(3, dtype=torch.int64)))
            # Each push to the right adds about 0.2 to the cart's speed, and a reset would not.
            gain = step.final_observation.features[:, 1] - observation.features[:, 1]
            torch.testing.assert_close(gain, torch.full((3,), 0.195), rtol=0, atol=0.005)
            observation = step.observation
            assert (observation.features[step.terminated].abs() <= 0.05).all()
        assert any(0 < step.terminated.sum() < 3 for step in steps)
        return torch.stack([step.observation.features for step in steps])

    with closing(EnvPoolConfig(id="CartPole-v1").build(3, training=True)) as env:
        assert (env.has_idle_steps, env.spec.time_limit) == (False, 500)
        assert torch.equal(play(1), play(1))
        assert not torch.equal(play(1), play(2))


@pytest.mark.slow
def test_ppo_learns_its_cartpole():
    summary = train("algo=ppo env=envpool env.id=CartPole-v1 steps=4e4")
    assert summary["eval"]["return_mean"] > 200


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "needs an id"),
        ("env.id=HalfCheeta-v5", "Did you mean HalfCheetah-v5"),
        ("env.id=Pong-v5 +env.kwargs.reward_clip=true", "Use env=atari"),
        ("env.id=CartPole-v1 +env.kwargs.poles=2", "Cannot make CartPole-v1.*poles"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        train(f"algo=ppo env=envpool {overrides}")
