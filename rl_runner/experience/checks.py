"""Keeps NaNs and spikes from being learnt from, and ends a run whose task is broken.

A step is invalid if its observation, reward or next observation is not finite. A number whose
square overflows float32, which is one above 1.8e19, counts as infinite.
"""

from collections import Counter
from collections.abc import Callable
from itertools import compress

import torch
from torch import Tensor

from rl_runner.errors import RunError
from rl_runner.experience.batch import METRIC, NEXT, Columns
from rl_runner.experience.packing import Packer
from rl_runner.experience.spikes import USUAL_FINAL_REWARD, SpikeLimit
from rl_runner.interfaces import Observation, State

PART_NAMES = {
    "features": "observation",
    "privileged": "privileged view",
    "elapsed": "elapsed time",
    "reward": "reward",
}
# A run fails once most envs have been invalid for the larger of these numbers of steps. It fails
# sooner, but not before the smaller, if the task has been invalid for longer than it was sound.
SHORTEST_FAULT, LONGEST_FAULT = 4, 100


def finite_rows(values: Tensor) -> Tensor:
    """Map values[N, ...] to whether each row[N] is finite."""
    if not values.is_floating_point():
        return torch.ones(len(values), dtype=torch.bool, device=values.device)
    squares = values * values
    return (squares if values.dim() == 1 else squares.flatten(1).sum(1)) < torch.inf


def without_invalid(observation: Observation) -> tuple[Observation, Tensor]:
    """Replace the rows that are not finite. Also return whether each row[N] was valid."""
    features, _, privileged, elapsed, *_ = observation
    is_valid = finite_rows(features)
    for part in (privileged, elapsed):
        is_valid = is_valid if part is None else is_valid & finite_rows(part)
    rows = is_valid.unsqueeze(1)
    return observation._replace(
        features=features.where(rows, 0.0) if features.is_floating_point() else features,
        privileged=None if privileged is None else privileged.where(rows, 0.0),
        elapsed=None if elapsed is None else elapsed.where(is_valid, 1.0),
    ), is_valid


def describe_invalid(name: str, values: Tensor, place: tuple[int, ...]) -> str:
    """`place` is the index of an env's invalid numbers in values[..., N, ...]."""
    what = "a NaN" if values[place].isnan().any() else "an infinity, or a number above 1e19"
    return f"The {PART_NAMES.get(name, name)} of env {place[-1]} holds {what}"


def check_observation(observation: Observation) -> None:
    """Raise a RunError that names the first env whose observation[N, ...] is not finite."""
    for name in ("features", "privileged", "elapsed"):
        if (part := getattr(observation, name)) is not None and not part.isfinite().all():
            raise RunError(describe_invalid(name, part, _first(~part.isfinite())[:1]) + ".")
    if observation.elapsed is not None and (least := float(observation.elapsed.min())) < 0:
        raise RunError(f"The elapsed time is {least}, not 0 or more.")


class StepChecker:
    """`counts` holds the numbers of "steps", "invalid_steps" and "spikes" since `take_counts`."""

    def __init__(self, packer: Packer, device: torch.device, warn: Callable[..., None]) -> None:
        self.packer, self.warn = packer, warn
        self.limits = {name: SpikeLimit(device) for name in ("features", "privileged", "reward")}
        self.counts: Counter[str] = Counter()
        self.sound_rows = self.faulty_rows = 0  # The faulty ones are the latest, and consecutive.
        self.has_warned = False

    def clean(self, steps: Columns) -> Columns:
        """Clip the spikes in steps[T, N], and mark the invalid ones as "idle", in place."""
        numbers = self._numbers(steps)
        sizes = {name: _largest(values) for name, values in numbers.items()}
        acted = ~steps["idle"] if "idle" in steps else torch.ones_like(steps["terminated"])
        broken = {name: acted > (size * size < torch.inf) for name, size in sizes.items()}
        invalid = torch.stack(list(broken.values())).any(0)
        usable = acted > invalid
        limits, spikes = self._find_spikes(sizes, usable, steps)
        check_faults(steps, usable)
        counts = torch.stack([acted, invalid, spikes]).sum((1, 2))
        acted_count, invalid_count, spike_count = counts.tolist()
        self._judge(numbers, broken, len(acted), invalid_count / max(acted_count, 1))
        if spike_count:
            self.warn(
                "A reward or an observation was far larger than any before it, so it was clipped "
                "for learning. rollout/spikes counts such steps."
            )
        self.counts.update(steps=acted_count, invalid_steps=invalid_count, spikes=spike_count)

        for name, values in numbers.items():
            values.nan_to_num_(*[1.0 if name.endswith("elapsed") else 0.0] * 3)
            if (limit := limits.get(name.removeprefix(NEXT))) is not None:
                limit = limit.view(*limit.shape, *[1] * (values.dim() - limit.dim())).to(values)
                values.clamp_(-limit, limit)
            if name.endswith("features") and self.packer.is_needed:
                self.packer.set_vectors(steps[name], values)
        unwanted = ("partial", "has_action", "idle", METRIC)
        steps = {name: column for name, column in steps.items() if not name.startswith(unwanted)}
        if acted_count - invalid_count < acted.numel():
            steps["idle"], steps["invalid"] = ~usable, invalid
            steps["terminated"] |= ~usable
            steps["truncated"] &= usable
            steps["reward"].flatten(0, 1).movedim(0, -1).mul_(usable.flatten())
        return steps

    def is_ordinary(self, steps: Columns) -> bool:
        """Whether `clean` would change none of these steps. This is much faster than it."""
        for name, values in self._numbers(steps).items():
            limit = self.limits.get(name.removeprefix(NEXT))
            if not float(values.abs().max()) <= (float(limit.limit()) if limit else 1e9):
                return False
        return bool(steps["has_action"].all())

    def clipped(self, name: str, values: Tensor) -> Tensor:
        """Clip values of a part, such as "features", at its present limit."""
        if not values.is_floating_point() or self.packer.is_needed or not self.sound_rows:
            return values
        return values.clamp(-(limit := self.limits[name].limit()).to(values), limit.to(values))

    def take_counts(self) -> Counter[str]:
        counts, self.counts = self.counts, Counter()
        return counts

    def _numbers(self, steps: Columns) -> Columns:
        """Return the columns that could hold a NaN."""
        names = [prefix + name for prefix in ("", NEXT) for name in PART_NAMES]
        numbers = {name: steps[name] for name in names if name in steps}
        if self.packer.is_needed:
            numbers |= {n: self.packer.vectors(steps[n]) for n in ("features", NEXT + "features")}
        return {name: v for name, v in numbers.items() if v.is_floating_point() and v.numel()}

    def _find_spikes(
        self, sizes: Columns, usable: Tensor, steps: Columns
    ) -> tuple[Columns, Tensor]:
        """Return the limit of each part, and the steps[T, N] that pass one."""
        limits, spikes = {}, torch.zeros_like(usable)
        for name in self.limits.keys() & sizes.keys():
            size = sizes[name]
            if NEXT + name in sizes:  # Any observation but an episode's first was also a next one.
                size = sizes[NEXT + name].maximum(size * steps["first"])
            size = size.where(usable, 0.0)
            limit = self.limits[name].update(size)
            if name == "reward":
                limit = limit.clamp_min(USUAL_FINAL_REWARD).where(steps["terminated"], limit)
            limits[name], spikes = limit, spikes | (size > limit)
        return limits, spikes

    def _judge(self, numbers: Columns, broken: Columns, rows: int, invalid_share: float) -> None:
        if invalid_share <= 0.5:
            self.sound_rows, self.faulty_rows = self.sound_rows + rows, 0
        else:
            self.faulty_rows += rows
        is_fatal = self.faulty_rows >= min(max(self.sound_rows, SHORTEST_FAULT), LONGEST_FAULT)
        if not (is_fatal or (invalid_share and not self.has_warned)):
            return
        name = next(name for name, where in broken.items() if where.any())
        cause = describe_invalid(name.removeprefix(NEXT), numbers[name], _first(broken[name]))
        if is_fatal:
            raise RunError(f"{cause}, as did most of the task's last {self.faulty_rows} steps.")
        self.has_warned = True
        self.warn(
            f"{cause}. Such steps are not learnt from, and rollout/invalid_steps counts them."
        )

    def state_dict(self) -> State:
        return {name: limit.scale for name, limit in self.limits.items()}

    def load_state_dict(self, state: State) -> None:
        for name, scale in state.items():
            self.limits[name].scale.copy_(scale)


def check_faults(steps: Columns, usable: Tensor) -> None:
    """Raise a RunError for any fault in steps[T, N] that no simulator's glitch explains."""
    faults = {"The action of env {env} holds a NaN or an infinity.": ~steps["has_action"]}
    if "mask" in steps:
        message = "The action mask leaves no legal action in env {env}, but the episode goes on."
        faults[message] = usable > steps["mask"].any(-1)
    if "elapsed" in steps:
        faults["The elapsed time of env {env} is negative."] = usable & (steps["elapsed"] < 0)
    found = torch.stack(list(faults.values())).sum((1, 2)).tolist()
    for message in compress(faults, found):
        raise RunError(message.format(env=_first(faults[message])[1]))


def _largest(values: Tensor) -> Tensor:
    """Map values[T, N, ...] to the largest magnitude[T, N] of each step, which keeps a NaN."""
    return values.abs().reshape(*values.shape[:2], -1).amax(2).float()


def _first(where: Tensor) -> tuple[int, ...]:
    return tuple(where.nonzero()[0].tolist())
