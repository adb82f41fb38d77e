"""The twin of `task.py` in PyTorch, so that the drones can stay on a GPU.

It draws the very same random numbers and keeps the same state, so it flies the same episodes and a
run can move between the two. A step never branches on a value, so a CUDA graph can hold it.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from rl_runner.backends.compiled import Compiled
from rl_runner.backends.kernels.random import tensor_normals, tensor_uniforms
from rl_runner.envs.drone.parameters import (
    FINAL_SECONDS,
    METRICS,
    PHYSICS_RATE,
    PREVIEW_INTERVAL,
    SENSED_SIZE,
    SETTLING_SECONDS,
    SUCCESS_DISTANCE,
    Task,
)
from rl_runner.envs.drone.physics import GRAVITY
from rl_runner.envs.drone.state import KEPT_ACTIONS, WAVES
from rl_runner.envs.drone.tensor_paths import TensorPaths
from rl_runner.envs.drone.tensor_physics import Drones, TensorFrame, rotate, turn
from rl_runner.interfaces import BatchedEnv, Observation, State, Step

START_DRAWS = (6, 1, 2, 1, 1, 1, 1, 1, 15 * WAVES)  # `task.begin_episode` draws in this order.


class TensorDrones(BatchedEnv):
    capturable = True

    def __init__(self, compiled: Any, settings: Task, device: torch.device) -> None:
        self.compiled, self.task, self.device = compiled, settings, device
        self.spec, self.num_envs = compiled.spec, compiled.num_envs
        self.frame = TensorFrame(settings.frame, device)
        self.paths = TensorPaths(settings, device)
        self.drones = {name: values.to(device) for name, values in compiled.state_dict().items()}
        self.fused = Compiled(self._stepped) if device.type == "cuda" else self._stepped

    def reset(self, seed: int) -> Observation:
        self.compiled.is_on_gpu = True
        observation = self.compiled.reset(seed)
        self.load_state_dict(self.compiled.state_dict())
        return observation.map(lambda part: part.to(self.device))

    def step(self, action: Tensor) -> Step:
        step, drones = self.fused(self.drones, action)
        for name, kept in self.drones.items():
            kept.copy_(drones[name])
        return step

    def _stepped(self, before: Drones, action: Tensor) -> tuple[Step, Drones]:
        """Return the step and the new drones. It changes nothing, so it can be compiled."""
        task, weights = self.task, self.task.reward
        action, drones = action.float().clamp(-1, 1), before.copy()
        change = action.double() - _past_actions(drones, 0 * drones["steps"].unsqueeze(1))[:, 0]
        drones["steps"] = drones["steps"] + 1
        slots = torch.arange(KEPT_ACTIONS, device=self.device)
        is_newest = (slots == drones["steps"].unsqueeze(1) % KEPT_ACTIONS).unsqueeze(2)
        drones["actions"] = torch.where(is_newest, action.unsqueeze(1), drones["actions"])
        drones = self._flown(drones)
        final = self._observe(drones)

        distance = vector_norm(drones["target"] - drones["position"], dim=1)
        reward = (
            weights.distance * (1 - distance / task.crash_distance)
            + weights.closeness * (-weights.sharpness * distance).exp()
            - weights.spin * drones["rates"].square().sum(1)
            - weights.action_change * change.square().mean(1)
        )
        crashed = distance > task.crash_distance
        timed_out = (drones["clock"] >= task.episode_steps) & ~crashed

        final_steps = FINAL_SECONDS * task.control_rate
        settled_steps = drones["steps"] - SETTLING_SECONDS * task.control_rate
        is_final = drones["clock"] > task.episode_steps - final_steps
        drones["final_distance_sum"] = drones["final_distance_sum"] + is_final * distance
        drones["error_sum"] = drones["error_sum"] + (settled_steps > 0) * distance
        drones["action_change_sum"] = drones["action_change_sum"] + change.abs().mean(1)
        final_distance = drones["final_distance_sum"].where(timed_out, math.nan) / final_steps
        outcomes = (
            final_distance < SUCCESS_DISTANCE,
            crashed,
            final_distance,
            drones["error_sum"].masked_fill(settled_steps <= 0, math.nan) / settled_steps,
            drones["action_change_sum"] / drones["steps"],
        )
        metrics = {name: values.float() for name, values in zip(METRICS, outcomes, strict=True)}
        partial, ended = drones["head_start"] > 0, crashed | timed_out

        def where_ended(new: Tensor, old: Tensor) -> Tensor:
            return torch.where(ended.view(-1, *[1] * (old.dim() - 1)), new, old)

        fresh = self._begun(drones["generator"])
        pairs: Any = zip(self._observe(fresh), final, strict=True)
        parts: Any = [None if old is None else where_ended(new, old) for new, old in pairs]
        next_obs = Observation(*parts)
        step = Step(next_obs, reward.float(), crashed, timed_out, final, metrics, partial)
        return step, {name: where_ended(fresh[name], drones[name]) for name in before}

    def state_dict(self) -> State:
        return dict(self.drones)

    def load_state_dict(self, state: State) -> None:
        self.compiled.load_state_dict({name: values.cpu() for name, values in state.items()})
        for name, values in self.compiled.state_dict().items():
            self.drones[name].copy_(values)

    def _flown(self, drones: Drones) -> Drones:
        draws, drones["generator"] = tensor_uniforms(drones["generator"], 1)
        interval = self.task.interval * (1 + self.task.interval_jitter * (2 * draws - 1))
        substeps = self.task.substeps
        dt, left = interval / substeps, torch.arange(substeps - 1, -1, -1, device=self.device)
        ages = (drones["delay"].unsqueeze(1) + left) // substeps
        for action in _past_actions(drones, ages).unbind(1):
            commands = self.frame.commands(action, drones["rates"], self.task.direct_motors)
            drones |= self.frame.fly(drones, commands, dt)
        drones["interval"] = interval.squeeze(1)
        drones["time"], drones["clock"] = drones["time"] + drones["interval"], drones["clock"] + 1
        drones["wind"] = _wind(drones)
        drones["target"] = self.paths.reference(drones, drones["time"].unsqueeze(1))[:, 0]
        return drones

    def _begun(self, generator: Tensor) -> Drones:
        """Return a new episode's state for every drone."""
        settings, frame = self.task, self.task.frame
        draws, generator = tensor_uniforms(generator, sum(START_DRAWS))
        motion, heading, tilt, mass, thrust, bearing, blowing, strength, waves = draws.split(
            START_DRAWS, 1
        )
        motion, zero, nothing = 2 * motion - 1, 0 * heading, 0 * motion[:, :3]
        half_heading, blowing = math.pi * heading, 2 * math.pi * blowing
        level = torch.cat([half_heading.cos(), zero, zero, half_heading.sin()], dim=1)
        waves = waves.unflatten(1, (WAVES, -1))
        normals = tensor_normals(waves[..., :14])
        amplitude = 0.15 * settings.wind_scale * math.sqrt(2 / WAVES) * (1 - self.frame.up / 2)
        steady = torch.cat([blowing.cos(), blowing.sin(), zero], dim=1)
        clock = torch.zeros_like(generator)
        path_draws, errors = draws[:, :0], nothing
        if self.paths.draws:
            path_draws, generator = tensor_uniforms(generator, self.paths.draws)
        if settings.inertia_spread or settings.lag_spread or settings.delay_spread:
            errors, generator = tensor_uniforms(generator, 3)
            errors = 2 * errors - 1
        delay = (settings.delay + settings.delay_spread * errors[:, 2]).clamp_min(0)
        drones = {
            "velocity": motion[:, 1::2],
            "attitude": turn(level, torch.cat([0.2 * tilt - 0.1, zero], dim=1)),
            "rotor_speeds": zero + math.sqrt(frame.mass * GRAVITY / 4 / frame.thrust),
            "mass_factor": 1 + settings.mass_spread * (2 * mass[:, 0] - 1),
            "thrust_factor": 1 + settings.thrust_spread * (2 * thrust[:, 0] - 1),
            "steady_wind": 0.6 * settings.wind_scale * strength * steady,
            "gust_amplitude": amplitude * normals[..., 0:6:2],
            "gust_wavenumber": 0.3 * normals[..., 1:6:2],
            "gust_frequency": 0.3 * settings.wind_speed * normals[..., 6],
            "gust_phase": 2 * math.pi * waves[..., 14],
            "target_heading": 2 * math.pi * bearing[:, 0],
            "interval": zero[:, 0] + settings.interval,
            "generator": generator,
            "inertia_error": settings.inertia_spread * errors[:, 0],
            "lag_error": settings.lag_spread * errors[:, 1],
            "delay": (delay * PHYSICS_RATE + 0.5).long(),
            "actions": zero.float().unsqueeze(2).expand(-1, KEPT_ACTIONS, 4),
            **self.paths.begun(path_draws),
            **dict.fromkeys(("rates", "target"), nothing),
            **dict.fromkeys(("time", "final_distance_sum"), zero[:, 0]),
            **dict.fromkeys(("error_sum", "action_change_sum"), zero[:, 0]),
            **dict.fromkeys(("clock", "head_start", "steps"), clock),
        }
        drones["target"] = self.paths.reference(drones, zero)[:, 0]
        drones["position"] = drones["target"] + settings.start_distance * motion[:, 0::2]
        return drones | {"wind": _wind(drones)}

    def _observe(self, drones: Drones) -> Observation:
        """Return what the drones sense. Drawing sensor noise advances drones["generator"]."""
        to_target = drones["target"] - drones["position"]
        in_world = [
            to_target,
            drones["velocity"],
            self.frame.up.expand_as(to_target),
            drones["wind"],
        ]
        in_body = rotate(
            drones["attitude"].unsqueeze(1), torch.stack(in_world, 1), to_body=True
        ).flatten(1)
        privileged = torch.cat([in_body[:, :9], drones["rates"], in_body[:, 9:]], dim=1).float()
        features = privileged[:, :SENSED_SIZE].clone()
        if self.task.sensor_noise:
            draws, drones["generator"] = tensor_uniforms(drones["generator"], 2 * SENSED_SIZE)
            features += self.task.sensor_noise * tensor_normals(draws)
        if self.task.hide_velocity:
            features[:, 3:6].zero_()
        parts = [features]
        if self.task.preview:
            ahead = torch.arange(1, self.task.preview + 1, dtype=torch.float64, device=self.device)
            times = drones["time"].unsqueeze(1) + PREVIEW_INTERVAL * ahead
            onwards = self.paths.reference(drones, times) - drones["target"].unsqueeze(1)
            onwards = rotate(drones["attitude"].unsqueeze(1), onwards, to_body=True)
            parts.append((features[:, None, :3] + onwards).flatten(1).float())
        if self.task.action_history:
            ages = torch.arange(self.task.action_history, device=self.device)
            parts.append(_past_actions(drones, ages).flatten(1).float())
        elapsed = (drones["interval"] / self.task.interval).float()
        return Observation(torch.cat(parts, dim=1), privileged=privileged, elapsed=elapsed)


def _past_actions(drones: Drones, ages: Tensor) -> Tensor:
    """Return the actions[N, K, 4] of ages[N, K], or of ages[K]."""
    slots = (drones["steps"].unsqueeze(1) - ages) % KEPT_ACTIONS
    return drones["actions"].gather(1, slots.unsqueeze(2).expand(-1, -1, 4)).double()


def _wind(drones: Drones) -> Tensor:
    phase = drones["gust_phase"].addcmul(drones["gust_frequency"], drones["time"].unsqueeze(1))
    phase = phase + (drones["gust_wavenumber"] * drones["position"].unsqueeze(1)).sum(2)
    return drones["steady_wind"] + (phase.sin().unsqueeze(2) * drones["gust_amplitude"]).sum(1)
