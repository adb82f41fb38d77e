"""Recording a Minari dataset, and learning from one."""

import csv
import json
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from minari.data_collector import EpisodeBuffer

import rl_runner
from rl_runner import UserError
from rl_runner.experience.datasets import Dataset
from rl_runner.interfaces import TaskSpec
from tests import goal_tasks
from tests.agents.building import build
from tests.helpers import (
    SMALL_PPO,
    TINY_FLASH_SAC,
    TINY_SPECTRUM,
    assert_same_tensors,
    config_of,
    tensors_of,
    toy,
    train,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to|env_spec is) None")

REACH = "env=gym env.id=tests.goal_tasks:Reach-v0"


@pytest.fixture(autouse=True)
def _own_datasets(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


def expert(name="expert-v0", episodes=20, reward=None):
    """Write a dataset with Minari alone, of a rule that goes straight to the goal."""
    env, buffers = goal_tasks.Reach(), []
    for seed in range(episodes):
        seen, actions, rewards = [env.reset(seed=seed)[0]], [], []
        for _ in range(8):
            actions.append(
                np.clip((seen[-1]["desired_goal"] - seen[-1]["observation"]) / 0.3, -1, 1)
            )
            observation, earned, *_ = env.step(actions[-1])
            seen.append(observation)
            rewards.append(reward or earned)
        observations = {key: [each[key] for each in seen] for key in goal_tasks.KEYS}
        ends = {"terminations": [False] * 8, "truncations": [False] * 7 + [True]}
        buffers.append(
            EpisodeBuffer(observations=observations, actions=actions, rewards=rewards, **ends)
        )
    minari.create_dataset_from_buffers(name, buffers, env=env)
    return Path("datasets", name)


def test_a_recording_holds_the_episodes_that_were_scored():
    train(f"algo=ppo env=cartpole {SMALL_PPO} eval.episodes=0 out=run")
    result = rl_runner.evaluate("run", episodes=11, record="pole/weak-v0", csv="scores.csv")
    episodes = list(minari.load_dataset("pole/weak-v0"))
    assert Path(result["dataset"], "data").is_dir()
    with Path("scores.csv").open() as file:
        scores = sorted(float(row["return"]) for row in csv.DictReader(file))
    assert sorted(episode.rewards.sum() for episode in episodes) == scores
    for episode in episodes:  # The real task must agree with each step, the last one included.
        env = gymnasium.make("CartPole-v1").unwrapped
        env.reset()
        for t, action in enumerate(episode.actions):
            env.state = episode.observations[t]
            following, _, terminated, *_ = env.step(action)
            assert following == pytest.approx(episode.observations[t + 1], abs=1e-5)
            assert terminated == episode.terminations[t]


def test_a_baseline_is_recorded_with_its_privileged_view_and_learnt_from(drone_run):
    result = rl_runner.evaluate(drone_run, episodes=2, record="pid-v0", record_baseline="geometric")
    mean = np.mean([episode.rewards.sum() for episode in minari.load_dataset("pid-v0")])
    assert mean == pytest.approx(result["baselines"]["geometric"]["return_mean"], rel=1e-5)
    train(f"{TINY_FLASH_SAC} network=gru algo.demonstrations=pid-v0 steps=512 out=run")
    assert (
        f"2 episodes of 1,000 steps in all, with a mean return of {mean:.4g}"
        in Path("run/train.log").read_text()
    )


@pytest.mark.parametrize(
    "task", [toy("Masked"), toy("Match", observation="nested", action="multi_discrete")]
)
def test_discrete_sac_reads_back_what_was_recorded(task):
    train(f"algo=ppo {task} {SMALL_PPO} eval.episodes=0 out=run")
    rl_runner.evaluate("run", episodes=9, record="toy-v0", deterministic=False, trust=True)
    agent = build(f"algo=sac_discrete {task} algo.demonstrations=toy-v0")
    replay = agent.demonstrations.replay
    batch = replay.batch(replay.steps_at(torch.arange(replay.added)))
    actions = np.concatenate([episode.actions for episode in minari.load_dataset("toy-v0")])
    assert agent.policy.actions.to_action(batch.extras["action"]).tolist() == actions.tolist()
    legal = agent.policy.actions.legal(batch.observation)
    assert legal.gather(1, batch.extras["action"][:, None]).all()
    assert ("Masked" in task) == (not legal.all()) == (not batch.terminated.any())


def test_demonstrations_fill_their_share_of_each_minibatch():
    expert(reward=50.0)
    shares = "algo.demonstrations=expert-v0 algo.hindsight=false algo.n_steps=2 algo.gamma=0.5"
    agent = build(f"{TINY_FLASH_SAC} {REACH} {shares} algo.batch_size=40")
    agent.iterate(0)
    for batch in map(agent.batch, agent.minibatches(3)):
        shown = batch.reward > 2
        assert (int(shown.sum()), len(shown)) == (10, 40)
        assert {
            *zip(batch.reward[shown].tolist(), batch.discount[shown].tolist(), strict=True)
        } <= {
            (75, 0.25),
            (50, 0.5),
        }
    assert agent.policy.reward_scaler.greatest == pytest.approx(100 * (1 - 0.5**8))


@pytest.mark.slow
def test_a_resume_finds_the_folder_again_and_notices_another_dataset(monkeypatch):
    folder, start = expert().absolute(), Path.cwd()
    train(f"{TINY_FLASH_SAC} {REACH} algo.demonstrations=datasets/expert-v0 steps=512 out=run")
    assert config_of("run")["algo"]["demonstrations"] == str(folder.resolve())
    expert("other-v0", episodes=2)
    monkeypatch.chdir("datasets")
    train(f"resume={start / 'run'} steps=1024 trust=true")
    assert "not exact" not in (start / "run/train.log").read_text()
    train(f"resume={start / 'run'} steps=1536 trust=true algo.demonstrations=other-v0")
    assert "is not the one that the run has learnt from" in (start / "run/train.log").read_text()


@pytest.mark.slow
def test_a_run_with_demonstrations_resumes_exactly(drone_run):
    rl_runner.evaluate(drone_run, episodes=2, record="pid-v0", record_baseline="geometric")
    saving = "checkpoint.every=1 checkpoint.keep=9"
    train(f"{TINY_FLASH_SAC} algo.demonstrations=pid-v0 {saving} out=run")
    whole = {name: tensor.clone() for name, tensor in tensors_of("run").items()}
    train(f"resume=run/checkpoints/step-{512:012d}.safetensors")
    assert_same_tensors(tensors_of("run"), whole)


def read_back(actions, action_space=None, **columns):
    """Write one episode of four steps with Minari, and return it as it is read."""
    spec = TaskSpec(Box(-9, 9, (1,)), action_space or Box(-1, 1, (1,)))
    usual = {"rewards": [1.0] * 4, "terminations": [False] * 4, "truncations": [False] * 4}
    seen = {"observations": np.arange(5.0)[:, None], "infos": {"elapsed": np.arange(5.0)}}
    minari.create_dataset_from_buffers(
        "one-v0",
        [EpisodeBuffer(actions=np.array(actions), **seen, **usual | columns)],
        observation_space=spec.observation_space,
        action_space=spec.action_space,
    )
    (episode,) = Dataset("one-v0", spec).episodes()
    return episode


@pytest.mark.parametrize("flag", ["terminations", "truncations"])
@pytest.mark.parametrize("later", [False, True])
def test_an_episode_ends_at_its_first_flag_whatever_pads_it(flag, later):
    padded = {flag: [False, True, later, later], "rewards": [1.0, 2.0, 5.0, np.nan]}
    episode = read_back([[0.5], [1.1], [99], [99]], **padded)
    assert episode.reward.tolist() == [1, 2]
    assert episode.action.flatten().tolist() == pytest.approx([0.5, 1.1])
    assert episode.observation.features.flatten().tolist() == [0, 1, 2]
    assert episode.observation.elapsed.tolist() == [0, 1, 2]
    assert episode.is_terminated == (flag == "terminations")


@pytest.mark.parametrize(
    ("wrong", "space"),
    [([40.0], None), ([-2.0], None), (3, Discrete(3)), (-1, Discrete(3)), (0.5, Discrete(3))],
)
def test_an_action_that_the_task_could_not_take_is_refused(wrong, space):
    right = np.zeros_like(wrong).tolist()
    with pytest.raises(UserError, match=f"episode 0 has the action value {np.sum(wrong):g}, which"):
        read_back([right, right, wrong, right], space)


def without_spaces(folder):
    described = json.loads((path := folder / "data/metadata.json").read_text())
    path.write_text(json.dumps({k: v for k, v in described.items() if k != "action_space"}))


@pytest.mark.parametrize(
    ("settings", "damage", "words"),
    [
        ("env=pendulum", None, r"has the observation space Dict.* this task has Box"),
        (
            "+env.wrappers=[{_target_:gymnasium.wrappers.RescaleAction,min_action:0,max_action:1}]",
            None,
            r"has the action space Box\(-1.0.* this task has Box\(0.0",
        ),
        ("algo.demonstrations=exprt-v0", None, "Did you mean expert-v0"),
        ("", without_spaces, "does not record its spaces"),
        ("", lambda f: (f / "data/main_data.hdf5").write_text("oops"), "Cannot read the dataset"),
        ("algo.demonstrations=nan-v0", lambda _: expert("nan-v0", 1, np.nan), "reward that is not"),
    ],
)
def test_a_dataset_that_does_not_fit_is_refused(settings, damage, words):
    folder = expert(episodes=1)
    if damage:
        damage(folder)
    task = "" if "env=" in settings else REACH
    with pytest.raises(UserError, match=words):
        train(f"{TINY_FLASH_SAC} {task} algo.demonstrations=expert-v0 {settings} out=run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"record": "hover"}, "Write NAME-vNUMBER"),
        ({"record": "../hover-v0"}, "Write NAME-vNUMBER"),
        ({"record": "expert-v0"}, "never overwritten"),
        ({"record": "new-v0", "record_baseline": "pid"}, "This task has: .*geometric"),
        ({"record_baseline": "geometric"}, "Add record="),
    ],
)
def test_a_recording_that_cannot_be_made_is_refused(drone_run, keys, words):
    expert(episodes=1)
    with pytest.raises(UserError, match=words):
        rl_runner.evaluate(drone_run, **keys)
    assert list(minari.list_local_datasets()) == ["expert-v0"]


def test_a_team_is_not_recorded():
    train(f"algo=maddpg {TINY_SPECTRUM} steps=1 out=run")
    with pytest.raises(UserError, match="holds one agent"):
        rl_runner.evaluate("run", record="team-v0")


@pytest.mark.slow
def test_demonstrations_teach_a_task_whose_reward_is_never_found():
    expert()
    quick = "algo.gamma=0.8 algo.learning_starts=200 algo.critic_width=64 eval.every=0 steps=5000"
    summary = train(
        f"algo=flash_sac {REACH} algo.hindsight=false algo.demonstrations=expert-v0 {quick} "
        "eval.episodes=100"
    )
    assert summary["eval"]["metrics"]["success_rate"] > 0.7
