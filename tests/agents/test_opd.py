"""Oracle policy distillation, and its network."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from rl_runner import UserError
from rl_runner.agents.opd import network as opd
from tests.helpers import TINY_EXECUTION, assert_same_tensors, rows_of, toy, train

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
    with pytest.raises(UserError, match="its teacher does not fit"):
        train(f"algo=opd {TINY_EXECUTION} algo.teacher=first network.channels=2")


def test_what_does_not_fit_is_refused(drone_run):
    for overrides, words in {
        "algo=opd env=cartpole": "no privileged view",
        "algo=ppo network=opd": "Use env=execution",
        f"algo=opd env=execution algo.teacher={drone_run}": "no finished teacher",
    }.items():
        with pytest.raises(UserError, match=words):
            train(overrides)
    assert not Path("outputs").exists()
