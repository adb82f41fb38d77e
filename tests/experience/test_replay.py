import pytest
import torch

from rl_runner.envs.trictrac.config import TrictracConfig
from rl_runner.experience.collector import Collector, Decision
from rl_runner.experience.replay import Replay

CPU = torch.device("cpu")


@pytest.mark.parametrize("capacity", [7, 50, 1000])
def test_the_newest_transitions_come_back_whole_from_few_bytes(capacity):
    env = TrictracConfig().build(4, training=True)
    collector, replay = Collector(env, 0, 0, CPU), Replay(env.spec, capacity)

    def decide(observation, state, _first):
        return Decision(env.baselines()["random"](observation), state, {})

    rollouts = [collector.collect(decide, 15) for _ in range(3)]
    for number, rollout in enumerate(rollouts):
        replay.add(rollout, action=60 * number + torch.arange(60).view(15, 4))
    batch = replay.sample(3000, CPU)

    assert set(batch.action.tolist()) == set(range(180)[-capacity:])
    for label, drawn in zip(batch.action[:200].tolist(), range(200), strict=True):
        rollout, place = rollouts[label // 60], divmod(label % 60, 4)
        for name in ("observation", "successor"):
            stored, original = getattr(batch, name).at(drawn), getattr(rollout, name).at(place)
            torch.testing.assert_close(stored, original, rtol=0, atol=0)
        assert batch.reward[drawn] == rollout.reward[place]
        assert batch.terminated[drawn] == rollout.terminated[place]
    assert sum(column[0].nbytes for column in replay.columns.values()) < 300
