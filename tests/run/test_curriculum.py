from dataclasses import asdict
from operator import attrgetter
from pathlib import Path

import pytest
import torch

import rl_runner
from rl_runner import UserError
from rl_runner.run.config import SCHEMAS, changed
from rl_runner.settings import parse
from tests import helpers
from tests.cli.test_handed_env import Wage, train
from tests.helpers import TINY_DRONE, assert_same_tensors, policy_of, rows_of
from tests.user_parts import Signs

# An iteration is 16 steps, which is two whole episodes in each env.
FOUR = {"env.kwargs.length": 4, "steps": 80}
RAMP = [[16, 2], [48, 5]]


def column(summary, name):
    return [row[name] for row in rows_of(summary["out"])]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("wage", {}),
        ("set_wage", {}),
        pytest.param("wage", {"env.vectorize": "subproc"}, marks=pytest.mark.slow),
    ],
)
def test_it_moves_a_parameter_in_training_only_and_through_a_resume(name, settings):
    first = FOUR | settings | {"curriculum": {name: RAMP}, "steps": 32}
    summary = rl_runner.train({"resume": train(first, env=Wage)["out"], "steps": 80}, env=Wage)
    assert column(summary, f"curriculum/{name}") == [2, 2, 3.5, 5, 5]
    assert column(summary, "rollout/return_mean") == [8, 8, 14, 20, 20]
    assert summary["eval"]["score"] == summary["selection_score"] == 4


def test_a_resume_may_end_it():
    out = train(FOUR | {"curriculum.wage": RAMP, "steps": 16}, env=Wage)["out"]
    summary = rl_runner.train({"resume": out, "steps": 32, "curriculum.wage": None}, env=Wage)
    assert column(summary, "rollout/return_mean") == [8, 4]


def test_a_whole_number_stays_whole_and_two_points_at_one_step_make_a_jump():
    points = [[0, 1], [48, 3], [48, 9]]
    summary = train(FOUR | {"env.kwargs.wage": 1, "curriculum.wage": points}, env=Wage)
    assert column(summary, "curriculum/wage") == [1, 2, 2, 9, 9]


def test_the_first_episodes_already_follow_it():
    class Contract(Wage):
        offer = 1.0

        def reset(self, **arguments):
            self.wage = self.offer
            return super().reset(**arguments)

    summary = train(FOUR | {"curriculum.offer": [[0, 7]], "steps": 16}, env=Contract)
    assert column(summary, "rollout/return_mean") == [28]


@pytest.mark.slow
def test_the_drone_follows_it_alike_however_it_is_run_and_resumed():
    job = f"{TINY_DRONE} algo=ppo algo.lr_schedule=constant"
    ramp = "curriculum.sensor_noise=[[0,0],[512,1]] curriculum.wind_scale=[[0,3]]"
    whole = policy_of(helpers.train(f"{job} {ramp}")["out"])
    for way in ("native", "sync", "subproc"):
        helpers.train(f"{job} {ramp} env.vectorize={way} steps=256 out={way}")
        assert_same_tensors(policy_of(helpers.train(f"resume={way} steps=512")["out"]), whole)
    still = policy_of(helpers.train(f"{job} env.wind_scale=3")["out"])
    assert not all(torch.equal(still[name], whole[name]) for name in whole)


@pytest.mark.parametrize(
    ("kind", "others"),
    [
        ("drone3d", {}),
        ("drone_track", {"trajectory": "circle"}),
        ("spectrum", {}),
        ("execution", {"volume_limit": 0.001}),
    ],
)
def test_setting_a_key_of_our_own_task_is_like_starting_with_it(kind, others):
    def outcomes(env):
        seen = env.reset(0)
        size = {"spectrum": (4, 6), "execution": (4,)}.get(kind, (4, 4))
        action = torch.full(size, 4 if kind == "execution" else 0.4)
        steps = [env.step(action) for _ in range(3)]
        return torch.cat([seen.features.flatten(), *(step.reward.flatten() for step in steps)])

    config = SCHEMAS["env"][kind](**others)
    plain = outcomes(env := config.build(4, training=True))
    idle = {{"drone3d": "period", "drone_track": "target_speed"}.get(kind), "most_thrust"}
    for name in set(env.movable) - idle:
        moved, before = config.build(4, training=True), attrgetter(name)(config)
        moved.set(name, value := 0.5 * before + (0.02 if "delay" in name else 0.3))
        section, _, key = name.rpartition(".")
        keys = changed(asdict(config), {section: {key: value}} if section else {key: value})
        fresh = parse(SCHEMAS["env"][kind], keys).build(4, training=True)
        assert torch.equal(outcomes(moved), outcomes(fresh)), name
        assert not torch.equal(outcomes(moved), plain), name
        assert attrgetter(name)(config) == before


@pytest.mark.slow
def test_trictrac_s_rewards_can_move():
    def rewards(env):
        seen, earned = env.reset(0), []
        for _ in range(50):
            seen, reward, *_ = env.step(seen.mask.byte().argmax(1))
            earned.append(reward)
        return torch.stack(earned)

    moved, fresh, plain = (
        SCHEMAS["env"]["trictrac"](point_reward=value).build(4, training=True)
        for value in (0.0, 0.5, 0.0)
    )
    moved.set("point_reward", 0.5)
    assert torch.equal(rewards(moved), rewards(fresh))
    assert not torch.equal(rewards(moved), rewards(plain))


def test_it_moves_an_attribute_of_a_user_s_batched_task():
    Path("mine/env").mkdir(parents=True)
    Path("mine/env/signs.yaml").write_text(f"_target_: {Signs.__module__}.Signs\nprize: 1")
    job = f"algo=ppo env=signs {helpers.SMALL_PPO} algo.fused=false steps=256"
    summary = helpers.train(f"{job} curriculum.prize=[[0,0],[128,100]]", config_dir="mine")
    first, second = column(summary, "rollout/return_mean")
    assert first == 0
    assert second == pytest.approx(100 * column(summary, "rollout/accuracy")[1])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("curriculum.wind_scale=[0,10]", r"list of \[STEP, VALUE\] pairs"),
        ("curriculum.wind_scale=[[0,nan]]", r"list of \[STEP, VALUE\] pairs"),
        ("curriculum.wind_scale=[[9,0],[1,2]]", "must rise"),
        ("curriculum.env.wind_scale=[[0,1]]", "Name the parameter alone"),
        ("curriculum.wind_scale=[[0,1],[1e9,101]]", "env.wind_scale must be .* at most 100"),
        ("curriculum.airframe=[[0,1]]", "cannot change airframe .* can change are wind_scale"),
        ("env=cartpole curriculum.gravit=[[0,1]]", "curriculum.gravit .* Did you mean gravity"),
        ("env=cartpole curriculum.step=[[0,1]]", "step does not hold a number"),
        ("env=cartpole curriculum.set_gravity=[[0,1]]", "attribute 'set_gravity'"),
    ],
)
def test_a_mistake_in_it_is_named_before_any_work(overrides, message):
    with pytest.raises(UserError, match=message):
        helpers.train(f"algo=ppo {overrides}")
    assert not Path("outputs").exists()
