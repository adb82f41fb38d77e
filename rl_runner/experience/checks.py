"""Catching a broken number where it first appears, before anything learns from it."""

import math

from torch import Tensor

from rl_runner.errors import RunError
from rl_runner.interfaces import Observation, Step


def check_finite(name: str, values: Tensor) -> None:
    """Raise a RunError naming the first env whose values[N, ...] hold a NaN or an infinity."""
    # The sum is one cheap pass when all is well.
    if values.is_floating_point() and not math.isfinite(values.sum().item()):
        broken = (~values.isfinite()).nonzero()
        if len(broken):
            env, value = int(broken[0, 0]), values[tuple(broken[0])]
            raise RunError(f"The {name} of env {env} holds {_spell(float(value))}.")


def check_observation(observation: Observation) -> None:
    check_finite("observation", observation.features)
    if observation.privileged is not None:
        check_finite("privileged view", observation.privileged)
    if observation.elapsed is not None and not (least := observation.elapsed.min().item()) >= 0:
        raise RunError(f"The elapsed time is {float(least)}, not 0 or more.")


def check_step(step: Step) -> None:
    check_finite("reward", step.reward)
    check_observation(step.final_observation)
    if step.observation.mask is not None and not step.observation.mask.any(-1).all():
        raise RunError("The action mask leaves no legal action, but the episode goes on.")
    if step.observation is not step.final_observation:
        check_observation(step.observation)


def _spell(value: float) -> str:
    return "a NaN" if math.isnan(value) else "an infinity, or a number too large for float32"
