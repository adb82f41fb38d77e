"""The PyTorch drones against the compiled ones."""

from dataclasses import asdict
from pathlib import Path

import pytest
import torch

from rl_runner.backends.compiled import Compiled
from rl_runner.envs.drone.config import DroneConfig
from rl_runner.envs.drone.settings import DroneSettings, RewardSettings
from rl_runner.envs.drone.tensor_batch import TensorDrones
from rl_runner.settings import flatten

HARDER = {"interval_jitter": 0.5, "sensor_noise": 0.1, "hide_velocity": True, "target_speed": 1.0}
HARDER |= {"mass_spread": 0.2, "thrust_spread": 0.1, "airframe": "crazyflie", "control": "motors"}
HARDER |= {"wind_scale": 14.0, "wind_speed": 8.0, "start_distance": 1.0, "crash_distance": 4.0}
HARDER |= {"delay": 0.035, "delay_spread": 0.05, "inertia_spread": 0.2, "lag_spread": 0.3}
HARDER |= {
    "preview": 2,
    "action_history": 32,
    "reward": RewardSettings(1.0, 2.0, 3.0, 4.0, 5.0),
}
RANDOM = HARDER | {"trajectory": "random", "target_speed": 0.0, "control_rate": 100}
LAP = {"trajectory": "figure8", "period": 4.0, "preview": 5, "delay": 0.2, "crash_distance": 6.0}
FILE = {"trajectory": "path.csv", "preview": 50}
CASES = [{}, HARDER, RANDOM, LAP, LAP | {"trajectory": "circle"}, FILE]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("settings", CASES)
def test_both_fly_the_same_episodes(settings, device):
    Path("path.csv").write_text("t,x,y,z\n0,1,2,3\n2,2,2,4\n5,0,3,3")
    compiled, other = (DroneConfig(**settings).build(64, training=True) for _ in range(2))
    twin = TensorDrones(other, other.task, torch.device(device))
    same = {"rtol": 1e-5, "atol": 1e-5, "equal_nan": True, "check_device": False}
    torch.testing.assert_close(twin.reset(3), compiled.reset(3), **same)
    crashes = limits = 0
    for _ in range(80):
        action = 0.8 * torch.randn(64, 4) - torch.tensor([0.7, 0, 0, 0])
        step = compiled.step(action)
        torch.testing.assert_close(twin.step(action.to(device)), step, **same)
        crashes, limits = crashes + step.terminated.sum(), limits + step.truncated.sum()
    assert min(crashes, limits) > 0
    torch.testing.assert_close(twin.state_dict(), compiled.state_dict(), **same)
    assert torch.equal(twin.drones["generator"].cpu(), compiled.state_dict()["generator"])


def test_they_are_compared_with_every_setting_changed():
    usual = flatten(asdict(DroneSettings()))
    cases = [flatten(asdict(DroneSettings(**case))) for case in CASES]
    same = [name for name in usual if all(case[name] == usual[name] for case in cases)]
    assert same == ["decimal", "encoding"]  # These only say how a file is read.


@pytest.mark.slow
@pytest.mark.parametrize("settings", [HARDER, RANDOM])
def test_the_twins_step_compiles_as_one_graph(monkeypatch, settings):
    compile_with = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **keys: compile_with(f, backend="aot_eager", **keys)
    )
    compiled = DroneConfig(**settings).build(8, training=True)
    twin = TensorDrones(compiled, compiled.task, torch.device("cpu"))
    twin.fused = Compiled(twin.fused)
    twin.reset(0)
    for _ in range(3):
        twin.step(torch.randn(8, 4))
    assert (twin.fused.calls, twin.fused.refusal) == (3, None)
