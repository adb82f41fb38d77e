"""However a simulator resets, every algorithm counts and learns from the same steps."""

import numpy as np
import pytest
import torch

from rl_runner.experience.replay import Replay
from tests.adapters.simulators import MODES, length_of, transition
from tests.agents.building import build, collect

ENVS = 4
ROLLOUT = "algo.n_steps=16 algo.n_epochs=1"
ON_POLICY = {
    "ppo": f"algo=ppo {ROLLOUT}",
    "ppo_gru": f"algo=ppo network=gru {ROLLOUT}",
    "pqn": f"algo=pqn {ROLLOUT} algo.n_minibatches=2",
    "reppo": f"algo=reppo {ROLLOUT} algo.n_minibatches=2 +env.kwargs.box=true",
    "opd": f"algo=opd network=mlp {ROLLOUT} +env.kwargs.extra=true",
}
SB3_ON_POLICY = {
    "sb3_ppo": f"algo=sb3_ppo {ROLLOUT} algo.batch_size=32 algo.gae_lambda=0",
    "a2c": "algo=a2c algo.n_steps=16 algo.gae_lambda=0",
}
REPLAY = "algo.learning_starts=100 algo.train_freq=32 algo.gradient_steps=1 algo.batch_size=8"
OFF_POLICY = {
    "sac_discrete": f"algo=sac_discrete {REPLAY} algo.buffer_size=600",
    "flash_sac": f"algo=flash_sac network=gru {REPLAY} algo.buffer_size=600 algo.n_steps=1 "
    "+env.kwargs.box=true",
    "dqn": f"algo=dqn {REPLAY} algo.buffer_size=600",
    "sac": f"algo=sac {REPLAY} algo.buffer_size=600 +env.kwargs.box=true",
}
EVERY = ON_POLICY | SB3_ON_POLICY | OFF_POLICY
# These are all the steps that the task has, as [time, length].
STATES = {(time, length) for length in (2, 3, 4, 5) for time in range(length)}


def agent_under(mode, overrides):
    task = f"env=vector env.id=tests.adapters.simulators:Countdown +env.kwargs.mode={mode}"
    is_sb3 = overrides.split()[0] in ("algo=sb3_ppo", "algo=a2c", "algo=dqn", "algo=sac")
    agent = build(f"{task} env.num_envs={ENVS} {overrides} {'' if is_sb3 else 'algo.fused=false'}")
    return getattr(agent, "learner", agent)


def simulator_of(agent):
    env = agent.collector.env
    return getattr(env, "env", env).simulator


def states_in(features):
    return {tuple(row) for row in np.asarray(features).reshape(-1, 2).astype(int).tolist()}


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_episodes_returns_and_steps_are_the_known_ones(name):
    for mode in MODES:
        agent = agent_under(mode, EVERY[name])
        iterations = [agent.iterate(progress=0.0) for _ in range(2)]
        simulator = simulator_of(agent)
        finished = simulator.episodes + simulator.over
        known = [length_of(env, k) for env in range(ENVS) for k in range(finished[env])]
        returns, lengths = (
            np.concatenate([each.episodes[part] for each in iterations])
            for part in ("return", "length")
        )
        assert sorted(lengths) == sorted(known)
        assert (returns == lengths * (lengths + 1) / 2).all()
        in_play = simulator.obs[~simulator.over, 0].sum()
        assert sum(each.steps for each in iterations) == sum(known) + in_play


@pytest.mark.parametrize("name", ON_POLICY)
def test_rollouts_and_their_targets_are_the_same(name):
    results = []
    for mode in MODES:
        agent = agent_under(mode, ON_POLICY[name])
        rollout = collect(agent)
        torch.manual_seed(0)
        with torch.no_grad():
            targets, metrics = agent.targets(rollout)
        targets.pop("outcome", None)  # REPPO's holds features of what follows a termination.
        columns = {key: rollout[key] for key in ("features", "reward", "terminated", "first")}
        results.append((targets, metrics, columns))
    for result in results[1:]:
        torch.testing.assert_close(result, results[0])


@pytest.mark.parametrize("mode", MODES)
def test_returns_bootstrap_from_the_final_observation_only_at_a_time_limit(mode):
    settings = "algo.gamma=1 algo.gae_lambda=1 algo.normalize_reward=false"
    agent = agent_under(mode, f"{ON_POLICY['ppo']} {settings}")
    agent.policy.values = lambda observation, *_: 100 * observation.features[..., 0]
    for _ in range(2):  # The second rollout starts in mid-episode, or with a reset.
        rollout = collect(agent)
        returns = agent.targets(rollout)[0]["return"].detach()
        ended = rollout["terminated"] | rollout["truncated"]
        whole = ended.flip(0).cumsum(0).flip(0) > 0
        time, length = rollout["features"].unbind(-1)
        known = (length * (length + 1) - time * (time + 1)) / 2 + 100 * length * (length % 2)
        assert whole.sum() > 48
        torch.testing.assert_close(returns[whole], known[whole])


@pytest.mark.slow
@pytest.mark.parametrize("name", SB3_ON_POLICY)
def test_sb3_learns_the_same_target_for_each_step(name):
    tables = []
    for mode in MODES:
        agent = agent_under(mode, SB3_ON_POLICY[name])
        agent.model.train = lambda: None
        agent.iterate(progress=0.0)
        (batch,) = agent.model.rollout_buffer.get()
        assert states_in(batch.observations) == STATES
        tables.append(torch.cat([batch.observations, batch.returns[:, None]], dim=1))
    for table in tables[1:]:
        assert torch.cdist(table.double(), tables[0].double()).amin(1).max() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", OFF_POLICY)
def test_a_replay_gives_only_true_steps_with_their_true_outcomes(name):
    for mode in MODES:
        agent = agent_under(mode, OFF_POLICY[name])
        for _ in range(3):  # The ring wraps around.
            agent.iterate(progress=0.0)
        if isinstance(agent.replay, Replay):
            batch = agent.batch(agent.replay.sample(1000))
            obs, next_obs = batch.observation.features, batch.next_obs.features
            reward, terminated = batch.reward, batch.terminated
        else:
            batch = agent.replay.sample(1000)
            obs, next_obs = batch.observations, batch.next_observations
            reward, terminated = batch.rewards[:, 0], batch.dones[:, 0].bool()
        assert states_in(obs) == STATES
        torch.testing.assert_close((reward, terminated), transition(*obs.T)[:2])
        assert torch.equal(next_obs[~terminated], obs[~terminated] + torch.tensor([1, 0]))


@pytest.mark.parametrize("name", ["ppo", "sac_discrete", "a2c"])
def test_statistics_never_see_the_observation_of_a_reset_step(name, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "rl_runner.networks.tower.Tower.update_statistics",
        lambda _, observation: seen.append(observation.features.reshape(-1, 2)),
    )
    agent_under("next_step", f"{EVERY[name]} algo.normalize_observation=true").iterate(0.0)
    assert states_in(torch.cat(seen)) == STATES


def test_a_replay_counts_true_steps_across_a_resume_and_needs_no_room():
    agent = agent_under("next_step", f"algo=sac_discrete {REPLAY} algo.buffer_size=1")
    steps = agent.iterate(progress=0.0).steps
    replay = Replay(agent.collector.env.spec, 1, ENVS, has_idle_steps=True)
    replay.load_state_dict(agent.replay.state_dict())
    assert replay.steps == steps == simulator_of(agent).true_steps < ENVS * replay.added
