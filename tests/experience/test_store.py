"""The replay buffer and the rollout, against the steps that the task really gave."""

import pytest
import torch

from rl_runner.backends.runtime import Runtime
from rl_runner.envs.trictrac.config import TrictracConfig
from rl_runner.experience.collector import Collector, Decision
from rl_runner.experience.replay import Replay, replay_bytes
from rl_runner.experience.rollout import Rollout
from rl_runner.experience.transfer import moved_together

CPU = torch.device("cpu")


class Player:
    """Plays four games that are cut after five moves, and labels each step with its number."""

    def __init__(self):
        self.env = TrictracConfig(max_decisions=5).build(4, training=True)
        self.collector = Collector(self.env, Runtime(CPU, seed=0), state_size=0)
        self.player, self.seen, self.steps = self.collector.player(self.act), [], []
        self.step_env, self.env.step = self.env.step, self.step

    def add(self, replay, count):
        replay.add(self.collector.review(self.collector.play(self.player, count)))

    def act(self, observation, state, _first):
        label = 4 * len(self.seen) + torch.arange(4)
        self.seen.append(observation)
        return Decision(self.env.baselines()["random"](observation), state, {"label": label})

    def step(self, action):
        self.steps.append(self.step_env(action))
        return self.steps[-1]

    def check(self, batch, next_obs):
        for i, label in enumerate(batch.extras["label"][:200].tolist()):
            t, env = divmod(label, 4)
            step = self.steps[t]
            stored = batch.observation.at(i), next_obs.at(i), batch.reward[i], batch.terminated[i]
            given = (
                self.seen[t].at(env),
                step.final_observation.at(env),
                step.reward[env],
                step.terminated[env],
            )
            torch.testing.assert_close(stored, given, rtol=0, atol=0)


@pytest.mark.parametrize(("capacity", "kept"), [(3, 4), (50, 52), (1000, 180)])
def test_the_newest_transitions_come_back_whole_from_few_bytes(capacity, kept):
    player = Player()
    replay = Replay(player.env.spec, capacity, num_envs=4)
    for _ in range(3):
        player.add(replay, 15)
        saved, replay = replay.state_dict(), Replay(player.env.spec, capacity, num_envs=4)
        replay.load_state_dict(saved)
    batch = replay.batch(replay.sample(3000))
    assert set(batch.extras["label"].tolist()) == set(range(180)[-kept:])
    player.check(batch, batch.next_obs)
    assert sum(column[0, 0].nbytes for column in replay.columns.values()) < 160
    assert replay.final_count <= kept // 5 + 4
    held = sum(column.nbytes for column in (*replay.columns.values(), *replay.finals.values()))
    assert held < replay_bytes(player.env.spec, capacity, num_envs=4)


def test_a_task_that_restarts_does_not_join_its_new_episodes_to_the_old():
    player = Player()
    replay = Replay(player.env.spec, 100, num_envs=4)
    player.add(replay, 3)
    replay.cut_episodes()
    player.collector.playing = player.collector.playing._replace(observation=player.env.reset(9))
    player.add(replay, 3)
    batch = replay.batch(replay.sample(200))
    player.check(batch, batch.next_obs)


@pytest.mark.parametrize("length", [None, 1, 4, 12])
def test_minibatches_cover_a_rollout_once_in_runs_of_consecutive_steps(length):
    player = Player()
    rollout = Rollout(12, player.collector)
    for _ in range(2):
        rollout.collect(player.player)
    labels = torch.stack(
        [rollout.batch(p).extras["label"] for p in rollout.minibatches(24, length)]
    )
    assert labels.shape == ((2, length, 24 // length) if length else (2, 24))
    assert sorted(labels.flatten().tolist()) == list(range(48, 96))
    assert not length or (labels.diff(dim=1) == 4).all()
    player.check(rollout.batch(torch.arange(48)), rollout.next_obs().map(lambda p: p.flatten(0, 1)))


def test_tensors_that_move_together_arrive_whole():
    columns = torch.randn(3, 2)[:, 0], torch.randn(1, 2)[:, 0]
    nested = torch.tensor([True, False, True]), {"a": columns, "b": None}, torch.arange(5)
    torch.testing.assert_close(moved_together(nested, CPU), nested, rtol=0, atol=0)
