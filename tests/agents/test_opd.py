"""Oracle policy distillation, and its network."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from safetensors.torch import load_file

from rl_runner import UserError, evaluate, load_policy
from rl_runner.agents.opd import network as opd
from rl_runner.cli.arguments import plan_training
from rl_runner.networks.heads import build_head
from rl_runner.run.other_runs import StoredRuns
from tests.agents.building import build, collect
from tests.helpers import (
    DATA,
    SMALL_PPO,
    TINY_EXECUTION,
    TINY_FLASH_SAC,
    assert_same_tensors,
    policy_of,
    rows_of,
    tensors_of,
    toy,
    train,
)

CUE = f"{toy('Cue', length=2, privileged='true')} algo.n_steps=16 eval.every=0 eval.episodes=100"


def observations(step):
    return torch.cat([torch.randn(len(step), 1458), torch.tensor(step)[:, None]], dim=1)


@pytest.mark.parametrize("teacher", [False, True])
def test_the_network_reads_just_the_blocks_and_rows_that_it_should(teacher):
    config, steps = opd.OpdNetworkConfig(), [3, 0, 8, 1]
    core = (opd.teacher_core(config) if teacher else config).build(1459)
    x = observations(steps).requires_grad_()
    y = core.feed_forward(x)
    y.sum().backward()
    blocks, rows = x.grad[:, :1440].view(4, 8, -1).any(2), x.grad[:, 1440:-1].view(4, 9, 2).any(2)
    assert blocks.tolist() == [[teacher or i < k for i in range(8)] for k in steps]
    assert rows.tolist() == [[i <= k for i in range(9)] for k in steps]


def test_the_convolution_is_pytorchs():
    layer, bars = opd.TimeConvolution(channels=3, width=3), torch.randn(2, 30, 6)
    expected = torch.conv1d(bars.mT, layer.weight.view(3, 3, 6).mT, layer.bias).mT
    torch.testing.assert_close(layer(bars), expected)


def test_the_teacher_uses_what_the_student_cannot_see():
    summary = train(f"algo=opd {CUE} steps=4096 algo.teacher_share=0.5")
    assert summary["teacher"]["return_mean"] == 1
    assert 0.35 < summary["eval"]["return_mean"] < 0.65


def test_both_phases_are_shown_and_logged_and_the_best_file_holds_only_the_student(command):
    shown = command("rl-train", "algo=opd", *TINY_EXECUTION.split(), "out=run").out
    assert shown.index("teacher | step 128") < shown.index("student | step 384")
    rows = rows_of("run")
    assert ["teacher/pa_bps" in row for row in rows] == [True, True, False, False]
    for name in ("rollout/pa_bps", "train/distillation_loss", "eval/score"):
        assert [name in row for row in rows] == [False, False, True, True]
    best = load_file("run/checkpoints/best.safetensors")
    assert all(
        name.startswith(("policy/actor.", "policy/head.", "policy/value", "policy/reward"))
        for name in best
    )


@pytest.mark.slow
def test_a_reused_teacher_stays_frozen_and_a_large_weight_raises_agreement():
    def teacher_of(folder):
        tensors = load_file(Path(folder, "checkpoints/last.safetensors"))
        return {name: value for name, value in tensors.items() if name.startswith("agent/teacher/")}

    train(f"algo=opd {TINY_EXECUTION} out=first")
    agreement = []
    for weight in (0, 10):
        settings = f"algo.teacher=first algo.distillation_weight={weight} steps=1024 seed=1"
        folder = train(f"algo=opd {TINY_EXECUTION} {settings} eval.every=0")["out"]
        assert_same_tensors(teacher_of(folder), teacher_of("first"))
        assert "train/teacher_agreement" in rows_of(folder)[0]
        agreement.append(rows_of(folder)[-1]["train/teacher_agreement"])
    assert agreement[1] > agreement[0] + 0.2


def test_what_does_not_fit_is_refused(drone_run):
    for overrides, words in {
        "algo=opd env=cartpole": "no privileged view",
        "algo=ppo network=opd": "Use env=execution",
        f"algo=opd env=execution algo.teacher={drone_run}": "It acts in Box",
        f"algo=opd env=drone3d env.preview=2 algo.teacher={drone_run}": "with env.preview=0",
        "algo=opd env=drone3d algo.teacher_network.kind=cnn": "must be one of same, mlp",
        "algo=opd env=drone3d algo.teacher_algo.lr=1": "algo.teacher_algo.lr",
    }.items():
        with pytest.raises(UserError, match=words):
            train(overrides)
    assert not Path("outputs").exists()


def student_of(overrides):
    agent = build(f"algo=opd {SMALL_PPO} algo.fused=false {overrides}")
    agent.meet(StoredRuns(plan_training(["algo=opd", *overrides.split()], None).config), True)
    return agent.learner


def labels_of(student):
    with torch.no_grad():
        rollout = collect(student)
        return rollout, student.targets(rollout)[0]["label"]


def test_a_recurrent_teacher_sees_the_velocity_that_is_hidden_from_its_student(drone_run):
    student, teacher, state = (
        student_of(f"env=drone_blind algo.teacher={drone_run}"),
        load_policy(drone_run),
        None,
    )
    for _ in range(2):
        rollout, labels = labels_of(student)
        assert not rollout["features"][..., 3:6].any()
        for seen, first, label in zip(rollout["privileged"], rollout["first"], labels, strict=True):
            action, state = teacher.predict(seen[:, :12].numpy(), state, first.numpy())
            torch.testing.assert_close(label, torch.from_numpy(action))


WALKERS = "env=vector env.id=tests.adapters.robots:Walkers env.single_instance=false"


def test_a_teacher_finds_its_groups_by_name_and_keeps_its_own_history():
    groups = "env.groups.actor=[critic,policy] env.history=2"
    train(f"algo=ppo {WALKERS} {groups} {SMALL_PPO} algo.fused=false eval.episodes=0 out=first")
    student, teacher, state = (
        student_of(f"{WALKERS} env.history=3 algo.teacher=first"),
        load_policy("first"),
        None,
    )
    rollout, labels = labels_of(student)
    for t, label in enumerate(labels):
        seen = {"policy": rollout["features"][t, :, -2:], "critic": rollout["privileged"][t]}
        action, state = teacher.predict(seen, state, rollout["first"][t].numpy())
        torch.testing.assert_close(label, torch.from_numpy(action))
    with pytest.raises(UserError, match="reads the group critic of 3 numbers"):
        student_of(
            f"{WALKERS} env.groups.teacher=[policy] env.groups.actor=[policy] algo.teacher=first"
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "algo",
    [
        f"{TINY_FLASH_SAC} network=gru network.previous_action=true",
        "algo=sac algo.learning_starts=100 algo.gradient_steps=1 steps=128",
        "algo=reppo algo.n_steps=8 algo.n_epochs=1 network.width=8 steps=64",
    ],
)
def test_any_algorithm_teaches_and_a_resume_does_not_need_its_folder(algo):
    train(f"{algo} env=pendulum eval.episodes=1 out=first")
    keys = f"algo=opd env=pendulum_novel {SMALL_PPO} algo.teacher=first eval.episodes=1"
    with pytest.raises(UserError, match=r"Add algo\.teacher_reads="):
        train(keys)
    keys += " algo.teacher_reads=privileged checkpoint.every=256 checkpoint.keep=9"
    summary = train(f"{keys} out=whole")
    assert summary["teacher"]["return_mean"] == pytest.approx(
        evaluate("first", episodes=1)["return_mean"], rel=1e-3
    )
    shutil.rmtree("first")
    shutil.copytree("whole", "parts")
    train(f"resume={next(Path('parts/checkpoints').glob('*256.safetensors'))}")
    assert_same_tensors(policy_of("whole"), policy_of("parts"))


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
def test_imitation_alone_teaches_a_student_to_remember(continuous):
    task = toy("Cue", length=3, privileged="true", continuous=continuous)
    keys = "network=gru algo.imitation_share=1 algo.teacher_share=0.5 algo.n_steps=16 eval.every=0"
    assert train(f"algo=opd {task} {keys} steps=8192 eval.episodes=50")["eval"]["return_mean"] == 1


def test_a_teacher_may_have_any_network_and_settings():
    keys = "algo.teacher_network={kind:gru,units:5} algo.teacher_algo={n_steps:8} algo.fused=false"
    train(f"algo=opd env=drone_blind {SMALL_PPO} {keys} eval.episodes=0 out=run")
    assert rows_of("run")[0]["step"] == 64
    teacher = load_file("run/checkpoints/last.safetensors")[
        "agent/teacher/actor.core.cell.weight_ih"
    ]
    assert teacher.shape == (3 * 5, 15)


def test_a_student_goes_from_imitation_to_fine_tuning(drone_run):
    keys = "algo.imitation_share=0.2 algo.distillation_fade=0.6 algo.distillation_weight=4"
    student = student_of(f"env=drone3d algo.teacher={drone_run} {keys}")
    weights = [student.schedule(progress) for progress in (0.1, 0.2, 0.5, 0.9)]
    assert [each["ppo_weight"] for each in weights] == [0, 1, 1, 1]
    assert [each["distillation_weight"] for each in weights] == pytest.approx([4, 4, 1, 0])


@pytest.mark.parametrize(
    "space",
    [
        Box(1, 5, (2, 2)),
        Box(-np.inf, np.inf, (2,)),
        MultiDiscrete([3, 2], start=[-1, 4]),
        Tuple([Discrete(3, start=2), Box(0, 2, (2,))]),
    ],
)
def test_an_action_maps_back_to_its_sample_and_is_nearest_to_it(space):
    head = build_head(4, space, log_std_init=0.0)
    parameters = head(10 * torch.randn(6, 4), None)
    own, other = (head.sample(parameters, deterministic) for deterministic in (True, False))
    torch.testing.assert_close(head.to_sample(head.to_action(own)), own)
    assert (head.distance(parameters, own) <= head.distance(parameters, other)).all()


@pytest.mark.parametrize(
    "algo", [f"algo=ppo {SMALL_PPO}", f"{TINY_FLASH_SAC} algo.learning_starts=0"]
)
def test_init_from_takes_an_actor_alone_and_holds_it_while_the_critic_learns(caplog, algo):
    def actor_of(folder, which="last"):
        weights = policy_of(folder, which).items()
        return {k: v for k, v in weights if k.startswith("policy/actor") and k.endswith("weight")}

    keys = f"{algo} env=drone3d network=mlp eval.episodes=0 algo.fused=false"
    train(f"{keys} algo.privileged_critic=false out=first")
    train(f"{keys} init_from=first algo.warm_start=16 steps=256 out=second")
    assert "only its actor is taken" in caplog.text
    assert_same_tensors(actor_of("first"), actor_of("second"))
    train("resume=second steps=384")
    assert_same_tensors(actor_of("first"), actor_of("second"))
    train("resume=second steps=1536")
    assert not any(map(torch.equal, actor_of("first").values(), actor_of("second").values()))


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_runs_teacher_still_teaches(version):
    stored = DATA / f"format-{version}" / "opd"
    train(f"algo=opd {TINY_EXECUTION} algo.teacher={stored} steps=128 algo.fused=false out=run")
    theirs = {k: v for k, v in tensors_of(stored).items() if k.startswith("agent/teacher/")}
    assert theirs
    assert_same_tensors(theirs, {name: tensors_of("run")[name] for name in theirs})
