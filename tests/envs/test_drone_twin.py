"""The PyTorch drones against the compiled ones."""

import pytest
import torch

from rl_runner.envs.drone.config import DroneConfig
from rl_runner.envs.drone.tensor_batch import TensorDrones

HARDER = {"interval_jitter": 0.5, "sensor_noise": 0.1, "hide_velocity": True, "target_speed": 1.0}
HARDER |= {"mass_spread": 0.2, "thrust_spread": 0.1, "airframe": "crazyflie", "control": "motors"}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("settings", [{}, HARDER])
def test_both_fly_the_same_episodes(settings, device):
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
