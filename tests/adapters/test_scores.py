"""A score is that of whole episodes of the task itself, and it rises with skill."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from pettingzoo import AECEnv, ParallelEnv

from rl_runner import UserError
from rl_runner.adapters.vector_task import VectorConfig
from tests.adapters.outside import collect, evaluate
from tests.agents.building import build
from tests.agents.building import collect as collect_rollout
from tests.helpers import rows_of, train

LEARN = "algo=ppo algo.n_steps=16 env.num_envs=8 algo.learning_rate=0.01 eval.every=0"
VIEW = Box(-1, 1, (1,))


class Lasting(gymnasium.Env):
    observation_space, action_space = VIEW, Discrete(2)

    def __init__(self, length=7, settings=None):
        self.length, self.settings, self.metadata = length, settings or {"pay": 1}, {}

    pay = property(lambda self: self.settings["pay"], lambda self, v: self.settings.update(pay=v))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        info = {"log": {"speed": 0.25}}
        return np.float32([0]), float(self.pay), self.time == self.length, False, info


MAKERS = [lambda: Lasting(20), Lasting]


def recorded(num_envs, mode):
    return RecordEpisodeStatistics(SyncVectorEnv(MAKERS, autoreset_mode=AutoresetMode[mode]))


def piped(num_envs):
    return AsyncVectorEnv(MAKERS, shared_memory=False)


class Staggering:
    """A full reset starts each episode of 20 steps at a random age."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_observation_space, single_action_space = VIEW, Discrete(2)

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        self.age = torch.randint(1, 20, (self.num_envs,))
        return torch.zeros(self.num_envs, 1), {}

    def step(self, action):
        self.age = (self.age + 1) % 20
        info = {"episode": {"success_once": torch.arange(self.num_envs) % 4 == 0}}
        info |= {"log": {"speed": torch.tensor(0.25)}, "height": 0.25}
        ones = torch.ones(self.num_envs)
        return torch.zeros(self.num_envs, 1), ones, ones < 0, self.age == 0, info


def vector(name, num_envs=2, **keys):
    return VectorConfig(id=f"{__name__}:{name}", num_envs=num_envs, **keys)


@pytest.mark.parametrize(
    "config",
    [
        *(vector("recorded", kwargs={"mode": mode.name}) for mode in AutoresetMode),
        pytest.param(vector("piped"), marks=pytest.mark.slow),
    ],
)
def test_returns_and_lengths_are_the_true_ones(config):
    played = collect(config, steps=70)[0]
    assert set(played["return"]) == set(played["length"]) == {7, 20}


@pytest.mark.parametrize("num_envs", [1, 8])
def test_episodes_that_a_reset_staggered_are_not_scored(num_envs):
    result = evaluate(vector("Staggering", num_envs))
    assert (result["episodes"], result["return_mean"], result["return_std"]) == (8, 20, 0)


@pytest.mark.parametrize("key", ["episode.success_once", "log/speed", "log.speed", "height"])
def test_a_metric_may_be_nested_or_one_number_for_all_envs(key):
    assert evaluate(vector("Staggering", 8, info_metrics=[key]))["metrics"][key] == 0.25


def test_a_nested_metric_of_single_envs_and_a_dictionary_that_is_none():
    summary = train(f"{LEARN} steps=1 env.info_metrics=[log.speed]", env=Lasting)
    assert summary["eval"]["metrics"]["log.speed"] == 0.25
    with pytest.raises(UserError, match=r"one of log\.speed"):
        vector("Staggering", info_metrics=["log"]).build(2, training=True)


def test_a_curriculum_stays_out_of_evaluation_when_the_envs_share_one_object():
    shared = {"pay": 1}
    summary = train(f"{LEARN} steps=256 curriculum.pay=[[0,3]]", env=lambda: Lasting(7, shared))
    assert (summary["eval"]["score"], rows_of(summary["out"])[-1]["rollout/return_mean"]) == (7, 21)


class Pair(ParallelEnv):
    """Both agents see one number. `rule` gives the rewards, and who is terminated and truncated."""

    possible_agents, metadata = ["a", "b"], {}

    def observation_space(self, agent):
        return VIEW

    def action_space(self, agent):
        return Discrete(2)

    def look(self, agents):
        self.x = np.random.uniform(-1, 1)
        return dict.fromkeys(agents, np.float32([self.x]))

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["a", "b"], 0
        return self.look("ab"), {"a": {}, "b": {}}

    def step(self, actions):
        self.time, present = self.time + 1, self.agents
        rewards, *ends = self.rule(actions)
        self.agents = [agent for agent in present if agent not in "".join(ends)]
        flags = [{agent: agent in own for agent in present} for own in ends]
        infos = {agent: {"is_success": agent == "a"} for agent in present}
        return self.look(present), rewards, *flags, infos


class Rivals(Pair):
    def rule(self, actions):
        lead = float(actions["a"] == (self.x > 0)) - float(actions["b"] == (self.x > 0))
        return {"a": lead, "b": -lead}, "ab", ""


class Sacrifice(Pair):
    """If a leaves at the first step, both are paid 10 at the third, and otherwise 1."""

    def rule(self, actions):
        if self.time < 3:
            return {}, "a" * bool(self.time == 1 and actions["a"] == 1), ""
        return dict.fromkeys("ab", 1.0 if "a" in actions else 10.0), "ab", ""


class Early(Pair):
    def rule(self, actions):
        return dict.fromkeys(actions, 1.0), "b" * (self.time == 4), "a" * (self.time == 2)


def test_rivals_that_never_tell_of_success_get_no_warning(caplog):
    class Silent(Rivals):
        def step(self, actions):
            *outcome, infos = super().step(actions)
            return *outcome, {agent: {} for agent in infos}

    train(f"{LEARN} steps=1 eval.episodes=30", env=Silent)
    assert "is_success" not in caplog.text


def test_rivals_are_scored_against_random_play_and_report_their_metrics():
    result = train(f"{LEARN} steps=1500 eval.episodes=200", env=Rivals)["eval"]
    assert result["score"] == result["metrics"]["return_against_random"]
    assert result["score"] == pytest.approx(0.5, abs=0.12)
    assert result["metrics"]["success_rate"] == 0.5


@pytest.mark.slow
def test_a_reward_that_comes_after_an_agent_has_left_is_learnt_from():
    assert train(f"{LEARN} steps=5000", env=Sacrifice)["eval"]["score"] == 10


def test_an_agent_that_is_truncated_early_bootstraps_from_its_final_observation():
    settings = "algo.gamma=1 algo.gae_lambda=1 algo.normalize_reward=false algo.n_steps=4"
    agent = build(f"algo=mappo env=pettingzoo env.id={__name__}:Early env.num_envs=2 {settings}")
    agent.policy.values = lambda seen, *_: (100 + seen.features) * seen.in_play
    rollout = collect_rollout(agent)
    returns, final = agent.targets(rollout)[0]["return"], rollout["next.features"][1, :, 0]
    assert final.all()
    torch.testing.assert_close(returns[0, :, 0], 2 + 100 + final)


class Partners(AECEnv):
    """Each right move pays both, so chance returns 4."""

    possible_agents, metadata = ["p", "q"], {}
    observation_space, action_space = Pair.observation_space, Pair.action_space

    def observe(self, agent):
        return np.float32([self.x])

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.infos = ["p", "q"], -1, {"p": {}, "q": {}}
        self.x, self.truncations = 0, dict.fromkeys("pq", False)
        self.step(0)

    def step(self, action):
        self.rewards = dict.fromkeys("pq", float(action == (self.x > 0)))
        self.time, self.x = self.time + 1, np.random.uniform(-1, 1)
        self.terminations = dict.fromkeys("pq", self.time == 8)
        self.agent_selection = "pq"[self.time % 2]


def test_a_game_that_nobody_can_win_is_scored_by_its_return():
    result = train(f"{LEARN} steps=1500 eval.episodes=100", env=Partners)["eval"]
    assert result["score"] == result["return_mean"] > 5.3
