"""Many cells at once: their random channels, what each agent sees, and what it earns."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from torch import Tensor

from rl_runner.envs.movable import MovableKeys
from rl_runner.envs.spectrum import baselines, picture, radio
from rl_runner.envs.spectrum.radio import AGENTS, Channel, Grant, decibels
from rl_runner.envs.spectrum.settings import SpectrumSettings
from rl_runner.interfaces import Observation, State, Step, TaskSpec

METRICS = ("system_qoe", "semantic_qoe", "bit_qoe", "fairness", "lambda_mean")


class SpectrumBatch(MovableKeys):
    """Only the time limit ends an episode, so all the cells restart together."""

    movable = ("fixed_lambda", "power", "cell_radius", "shadowing", "semantic_need", "bit_need")

    channel: Channel  # The next action will meet this channel.
    steps: int
    sums: Tensor  # [metrics, N] holds each metric's sum over the episode so far.
    last_qoe: Tensor  # [N, 1] is the previous step's system QoE.

    def __init__(self, settings: SpectrumSettings, num_envs: int) -> None:
        largest = np.finfo(np.float32).max
        view = (settings.subcarriers + 4,)
        self.spec = TaskSpec(
            Dict([(agent, Box(-largest, largest, view)) for agent in AGENTS]),
            Dict([(agent, Box(0.0, 1.0, (3,))) for agent in AGENTS]),
            agents=AGENTS,
            time_limit=settings.episode_steps,
            score="system_qoe",
        )
        self.settings, self.num_envs = settings, num_envs
        self.generator, self.random_policy = torch.Generator(), torch.Generator()
        self.reset(0)

    def reset(self, seed: int) -> Observation:
        self.generator.manual_seed(seed)
        self.random_policy.manual_seed(seed + 1)
        held = torch.zeros(self.num_envs, 2, self.settings.subcarriers, dtype=torch.bool)
        self.granted = Grant(held, torch.zeros(self.num_envs, 2))
        self.last_metrics = torch.zeros(len(METRICS), self.num_envs)
        return self._begin_episodes()

    def step(self, action: Tensor) -> Step:
        settings, choices = self.settings, action.cpu().clamp(0, 1).view(self.num_envs, 2, 3)
        self.granted = radio.grant(self.channel, choices[..., :2])
        by_user = radio.user_qoe(settings, self.channel, self.granted, choices[..., 2])
        by_group = by_user.mean(-1)
        system, share = by_group.mean(1, keepdim=True), self._cooperative_share()
        reward = (settings.comp_self * by_group + settings.comp_sys * system).lerp(system, share)

        fairness = radio.fairness(by_user)[None]
        self.last_metrics = torch.cat([system.T, by_group.T, fairness, share.T])
        self.sums = self.sums + self.last_metrics
        self.steps, self.last_qoe = self.steps + 1, system
        metrics = dict(zip(METRICS, self.sums / self.steps, strict=True))
        self.channel = self._draw_step(self.channel.loss)
        final, timed_out = self._observe(), self.steps == settings.episode_steps
        never, truncated = (torch.full((self.num_envs,), flag) for flag in (False, timed_out))
        following = self._begin_episodes() if timed_out else final
        return Step(following, reward, never, truncated, final, metrics)

    def baselines(self) -> Mapping[str, Callable[[Observation], Tensor]]:
        return {
            "random": lambda _: torch.rand(self.num_envs, 6, generator=self.random_policy),
            "equal_split": lambda _: baselines.EQUAL_SPLIT.repeat(self.num_envs, 1),
            "best_constant": lambda _: baselines.BEST_CONSTANT.repeat(self.num_envs, 1),
            "rule": lambda observation: baselines.rule(observation.features),
            "optimum": lambda _: baselines.optimum(self.settings, self.channel),
        }

    def render(self) -> np.ndarray:
        metrics = dict(zip(METRICS, self.last_metrics[:, 0].tolist(), strict=True))
        return picture.draw(self.granted.held[0].numpy(), self.granted.power[0].numpy(), metrics)

    def state_dict(self) -> State:
        counters = {name: getattr(self, name) for name in ("steps", "sums", "last_qoe")}
        return counters | self.channel._asdict() | {"generator": self.generator.get_state()}

    def load_state_dict(self, state: State) -> None:
        self.steps, self.sums, self.last_qoe = state["steps"], state["sums"], state["last_qoe"]
        self.channel = Channel(*(state[name] for name in Channel._fields))
        self.generator.set_state(state["generator"])

    def _cooperative_share(self) -> Tensor:
        """Return λ[N, 1]. It follows the previous step, so an action cannot change its own λ."""
        settings = self.settings
        if settings.lambda_rule == "fixed":
            return torch.full_like(self.last_qoe, settings.fixed_lambda)
        return torch.sigmoid(settings.lambda_slope * (settings.lambda_threshold - self.last_qoe))

    def _begin_episodes(self) -> Observation:
        settings, users = self.settings, (self.num_envs, 2, self.settings.users)
        area = self._uniform([settings.nearest_user**2, settings.cell_radius**2], users)
        loss = settings.loss_at_1km + settings.loss_per_decade * (area.sqrt() / 1000).log10()
        loss += settings.shadowing * torch.randn(users, generator=self.generator)
        self.channel = self._draw_step(decibels((10 ** (loss / 10)).mean(-1)))
        self.steps, self.sums = 0, torch.zeros(len(METRICS), self.num_envs)
        self.last_qoe = torch.full((self.num_envs, 1), settings.first_qoe)
        return self._observe()

    def _draw_step(self, loss: Tensor) -> Channel:
        settings, cells = self.settings, (self.num_envs, 1)
        gain = -self._uniform(
            [1e-30, 1], (self.num_envs, 2, settings.users, settings.subcarriers)
        ).log()
        mix = self._uniform(settings.traffic_mix, cells)
        level = self._uniform(settings.traffic_level, cells)
        return Channel(loss, gain, 2 * level * torch.cat([mix, 1 - mix], dim=1))

    def _uniform(self, ends: list[float], shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape).uniform_(*ends, generator=self.generator)

    def _observe(self) -> Observation:
        settings, (loss, gain, load) = self.settings, self.channel
        snr = radio.reference_snr(settings, loss).unsqueeze(-1) + decibels(gain.mean(2))
        own = (snr - settings.snr_centre) / settings.snr_scale
        own = own.clamp(-settings.snr_clip, settings.snr_clip)
        others = [load - 1, load.flip(1) - 1, own.mean(-1).flip(1), self.last_qoe.expand(-1, 2)]
        return Observation(torch.cat([own, torch.stack(others, dim=-1)], dim=-1).flatten(1))
