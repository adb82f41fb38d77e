"""A NaN or a spike spoils nothing, is counted, and does not hide what is really large."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import rl_runner
from rl_runner import RunError
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.collector import Collector, Decision
from rl_runner.experience.replay import Replay, Usage
from rl_runner.experience.rollout import Rollout
from rl_runner.experience.spikes import SpikeLimit
from rl_runner.interfaces import BatchedEnv, Observation, Step, TaskSpec
from rl_runner.networks.normalizers import Normalizer
from tests.helpers import policy_of, rows_of, train

CPU = torch.device("cpu")


class Counter(BatchedEnv):
    """It shows the time, from 1, and pays 1. `faults` maps (time, env) to the part that is NaN."""

    spec = TaskSpec(Box(0, 999, (1,)), Box(-1, 1, (1,)))

    def __init__(self, faults, num_envs=3):
        self.faults, self.num_envs = faults, num_envs

    def reset(self, seed):
        self.time = 1
        return Observation(torch.ones(self.num_envs, 1))

    def step(self, action):
        assert action.isfinite().all()
        parts = {"reward": torch.ones(self.num_envs)}
        parts["observation"] = torch.full((self.num_envs, 1), self.time + 1.0)
        for env in range(self.num_envs):
            if part := self.faults.get((self.time, env)):
                parts[part][env] = torch.nan
        self.time += 1
        seen, never = (
            Observation(parts["observation"]),
            torch.zeros(self.num_envs, dtype=torch.bool),
        )
        return Step(seen, parts["reward"], never, never, seen)


def collecting(faults, **sizes):
    def act(observation, state, first):
        """Its memory counts the steps since it was last told to restart."""
        state = state * ~first[:, None] + 1
        return Decision(observation.features.tanh(), state, {"age": state[:, 0]})

    collector = Collector(Counter(faults, **sizes), Runtime(CPU, seed=0), state_size=1)
    return collector, collector.player(act)


def test_a_rollout_leaves_out_invalid_steps_and_restarts_the_memory_after_them():
    collector, player = collecting({(2, 0): "observation", (3, 1): "reward"})
    rollout = Rollout(5, collector)
    rollout.collect(player)
    # Two envs of three are full after one more step, and the third is replaced by one of them.
    assert rollout["features"][..., 0].T.tolist() == [[1, 2, 4, 5, 6]] * 2 + [[1, 2, 3, 4, 5]]
    assert rollout["age"][:, 1].tolist() == [1, 2, 1, 2, 3]
    assert rollout["truncated"][:, 1].tolist() == [False, True, False, False, False]
    assert torch.equal(rollout.next_obs().features, rollout["features"] + 1)
    assert collector.checker.take_counts() == {"steps": 18, "invalid_steps": 3, "spikes": 0}


def test_an_env_that_stays_broken_costs_the_others_nothing():
    collector, player = collecting({(time, 0): "observation" for time in range(99)})
    rollout = Rollout(5, collector)
    for _ in range(3):
        rollout.collect(player)
    assert collector.env.time == 16
    assert rollout["features"][..., 0].T.tolist() == [[11, 12, 13, 14, 15]] * 3


def test_a_replay_buffer_neither_draws_an_invalid_step_nor_sums_across_one():
    collector, player = collecting({(4, 0): "observation", (9, 0): "reward"}, num_envs=1)
    replay = Replay(collector.env.spec, 99, 1, usage=Usage(n_steps=3))
    for count in (3, 5, 4):
        replay.add(collector.review(collector.play(player, count)))
    batch = replay.batch(replay.sample(500))
    columns = batch.observation.features[:, 0], batch.next_obs.features[:, 0], batch.reward
    drawn = {tuple(row) for row in torch.stack(columns, dim=1).tolist()}
    ends = {1: 4, 2: 4, 3: 4, 6: 9, 7: 9, 8: 9, 10: 13, 11: 13, 12: 13}
    assert drawn == {(start, end, end - start) for start, end in ends.items()}
    assert not batch.terminated.any()


@pytest.mark.parametrize("part", ["observation", "reward"])
def test_a_task_that_is_broken_throughout_fails_in_its_first_rollout(part):
    collector, player = collecting({(time, env): part for time in range(99) for env in range(3)})
    with pytest.raises(RunError, match=f"The {part} of env 0 holds a NaN, as did most"):
        Rollout(8, collector).collect(player)


def limits_for(spikes, usual=1.0):
    """Each iteration has one magnitude from `spikes` among many usual ones."""
    limit, limits = SpikeLimit(CPU), []
    for spike in spikes:
        sizes = torch.full((16, 4), usual)
        sizes[5, 2] = spike
        limits.append(limit.update(sizes).item())
    return limits


def test_a_lone_spike_is_clipped_and_a_rare_reward_that_recurs_is_soon_believed():
    assert limits_for([1e6]) == [20]
    assert limits_for([1e6, *[1] * 99, 1e6])[-1] == 20
    assert limits_for([1e4, *[1] * 9] * 8)[-10] > 1e4
    assert limits_for([0, 0, 100], usual=0.0) == [100] * 3
    assert limits_for([1], usual=1e5) == [2e6]


@pytest.mark.parametrize("rows", [1, 8, 500])
@pytest.mark.parametrize("size", [50, 1e6, 1e18])
def test_one_outlier_barely_moves_a_normalizer(rows, size):
    normalizer, x = Normalizer(2), torch.randn(2000, 2)
    x[1000] = size
    for batch in x[500:].split(rows):
        normalizer.update(batch)
    assert (normalizer.scale > 0.85).all()
    assert normalizer.mean.abs().max() < 0.1


def test_a_normalizer_follows_an_input_that_shifts_or_first_varies_late():
    normalizer = Normalizer(3)
    early, late = torch.randn(2, 4000, 3) * torch.tensor([[[1, 0, 0]], [[1, 1e3, 0]]])
    late[:, 0] += 1e4
    late[::100, 2] = 1e-3
    for batch in torch.cat([early, late]).split(200):
        normalizer.update(batch)
    expected = torch.cat([early, late]).double().std(0, correction=0)
    assert (normalizer.variance.sqrt() / expected).tolist() == pytest.approx([1, 1, 0.85], abs=0.15)


class Glitchy(gymnasium.Env):
    """Match the sign that is shown, for ten steps. Some steps of each env have a glitch."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, part="reward", size=0, every=10**9, at=25, box=False, prize=0.0):
        self.action_space = Box(-1, 1, (1,)) if box else gymnasium.spaces.Discrete(2)
        self.part, self.size, self.every, self.at, self.prize = part, float(size), every, at, prize
        self.total = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        if seed is not None:
            self.total = 0
        return self.deal(), {}

    def deal(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.float32([self.sign, self.np_random.normal()])

    def step(self, action):
        self.time, self.total = self.time + 1, self.total + 1
        is_right = (np.ravel(action)[0] > 0) == (self.sign > 0)
        parts = {"reward": float(is_right), "observation": self.deal()}
        if self.prize and not is_right and self.np_random.random() < 0.002:
            parts["reward"] = self.prize
        is_due = self.total % self.every == self.at
        if is_due and self.np_random.random() < 0.3:
            parts[self.part] = parts[self.part] * 0 + self.size
        return parts["observation"], parts["reward"], False, self.time == 10, {}


gymnasium.register("Glitchy-v0", Glitchy)
TASK = f"env=gym env.id={__name__}:Glitchy-v0 env.num_envs=8 env.vectorize=sync"
ROLLOUT = "algo.n_steps=16 algo.n_minibatches=2 algo.learning_rate=0.01 steps=2500"
REPLAY = "algo.learning_starts=300 algo.train_freq=1 algo.gradient_steps=1 steps=2500"
BOX = "+env.kwargs.box=true"
ALGORITHMS = {
    "ppo": f"network=gru {ROLLOUT}",
    "pqn": ROLLOUT,
    "reppo": f"{ROLLOUT} {BOX} steps=4000",
    "sac_discrete": REPLAY,
    "flash_sac": f"{REPLAY} {BOX} algo.gamma=0.9",  # An action here has no later effect.
    "dqn": f"{REPLAY} algo.learning_rate=0.003",
    "a2c": "algo.learning_rate=0.01 steps=4000",
}
GLITCHES = {
    "observation_spike": "+env.kwargs.part=observation +env.kwargs.size=1e9",
    "reward_spike": "+env.kwargs.part=reward +env.kwargs.size=-1e9 +env.kwargs.at=57",
    "nan": "+env.kwargs.part=observation +env.kwargs.size=nan +env.kwargs.every=40",
}


@pytest.mark.slow
@pytest.mark.parametrize("glitch", GLITCHES)
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_learns_in_spite_of_glitches_and_counts_them(algo, glitch):
    settings = f"algo={algo} {TASK} {ALGORITHMS[algo]} {GLITCHES[glitch]}"
    summary = train(f"{settings} eval.episodes=8 eval.every=0 out=run")
    counted = "invalid_steps" if glitch == "nan" else "spikes"
    assert summary["eval"]["return_mean"] == 10
    assert summary[counted] == sum(row[f"rollout/{counted}"] for row in rows_of("run")) > 0
    assert f"rollout/{counted} counts" in Path("run/train.log").read_text()
    assert all(values.isfinite().all() for k, values in policy_of("run").items() if "weight" in k)


@pytest.mark.slow
def test_a_rare_large_reward_that_is_real_is_learnt_from():
    """A wrong action pays 5,000 once in 500 steps, which is worth ten times a right one."""
    settings = f"algo=ppo {TASK} +env.kwargs.at=-1 +env.kwargs.prize=5000 algo.gamma=0 steps=1e5"
    sizes = "algo.n_steps=512 algo.n_minibatches=1 algo.n_epochs=10 algo.learning_rate=0.01"
    train(f"{settings} {sizes} eval.episodes=0 out=run")
    policy = rl_runner.load_policy("run")
    signs = np.float32([[sign, x] for sign in (-1, 1) for x in np.linspace(-1, 1, 10)])
    assert (policy.predict(signs)[0] != (signs[:, 0] > 0)).mean() > 0.7


def test_an_evaluation_reports_a_glitch_and_keeps_it_out_of_the_score():
    train(f"algo=ppo {TASK} {ROLLOUT} {GLITCHES['nan']} steps=1 eval.episodes=0 out=run")

    def score(**kwargs):
        glitch = {"at": 4, "every": 99, "part": "reward"} | kwargs
        return rl_runner.evaluate("run", episodes=4, seed=SEED, trust=True, env={"kwargs": glitch})

    clean, spiked, invalid = score(size=0.0), score(size=1e17), score(size="nan")
    assert not clean.keys() & {"spikes", "invalid_steps"}
    assert (spiked["spikes"], invalid["invalid_steps"]) == (1, 1)
    assert clean["return_mean"] == spiked["return_mean"] == invalid["return_mean"]


SEED = 1  # With this seed, one of the four episodes has a glitch.
