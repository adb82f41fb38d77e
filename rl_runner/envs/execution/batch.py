"""Many orders at once: their fills, their rewards, and a view that cannot hold the future."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, flatdim
from torch import Tensor

from rl_runner.envs import records
from rl_runner.envs.execution import outcomes, picture, schedules
from rl_runner.envs.execution.market import CLIP, Market, RecordedMarket, standardize
from rl_runner.envs.execution.settings import AVERAGE, STEP_BARS, VOLUME, ExecutionSettings
from rl_runner.envs.movable import MovableKeys
from rl_runner.interfaces import Episodes, Metrics, Observation, State, Step, TaskSpec

QUARTERS = 4
NOTHING = 1e-9  # Rounding may leave this share of an order.


class ExecutionBatch(MovableKeys):
    """Fills and what remains are shares of the order. The privileged view shows the whole day.

    A day's arrays are padded with zeros to a whole number of steps.
    """

    movable = ("impact", "size_log_mean", "size_log_std")

    def __init__(
        self, settings: ExecutionSettings, market: Market, num_envs: int, notes: Sequence[str] = ()
    ) -> None:
        self.is_bar = schedules.by_step(np.ones(market.length))  # [T, STEP_BARS] is 0 in padding.
        length, self.steps = self.is_bar.size, len(self.is_bar)
        view = Dict(
            bars=Box(-CLIP, CLIP, (length, 6)),
            private=Box(0, 1, (self.steps + 1, 2)),
            step=Box(0, self.steps, (1,)),
        )
        self.spec = TaskSpec(view, Discrete(QUARTERS + 1), flatdim(view), time_limit=self.steps)
        self.settings, self.market, self.num_envs, self.notes = settings, market, num_envs, notes
        self.recorded = market if isinstance(market, RecordedMarket) else None
        self.episode_count = len(self.recorded.rows) if self.recorded else None
        self.random = np.random.default_rng(0)
        self.orders: Any = np.zeros(
            num_envs,
            [
                ("day", "i8"),
                ("side", "f8"),  # 1 sells, and -1 buys.
                ("shown", "f4", (length, 6)),  # This is the whole day, standardised.
                ("advantage", "f8", length),  # Each bar beats the day's mean by this many bps.
                ("capacity", "f8", length),  # Each bar can fill at most this share.
                ("fills", "f8", length),
                ("private", "f4", (self.steps + 1, 2)),
                ("step", "i8"),
            ],
        )
        self.finished = self.orders[0].copy()  # The first env's last order is kept to draw.

    def reset(self, seed: int) -> Observation:
        self.random = np.random.default_rng(seed)
        self.begin(np.arange(self.num_envs), *self.market.draw(self.random, self.num_envs))
        return self.observe()

    def reset_to(self, first_episode: int, seed: int) -> Observation:
        if self.recorded is None:
            return self.reset(seed)
        self.random, envs = np.random.default_rng(seed), np.arange(self.num_envs)
        rows = self.recorded.rows.take(first_episode + envs, mode="wrap")
        self.begin(envs, self.recorded.days.bars[rows], rows)
        return self.observe()

    def begin(self, envs: np.ndarray, days: np.ndarray, numbers: np.ndarray) -> None:
        """Give those envs new orders, on days[len(envs), L, 6]."""
        settings, orders = self.settings, np.zeros(len(envs), self.orders.dtype)
        share_sold = {"sell": 1, "buy": 0, "both": 0.5}[settings.side]
        selling = self.random.random(len(envs)) < share_sold
        size = self.random.lognormal(settings.size_log_mean, settings.size_log_std, (len(envs), 1))
        prices, side = days[..., AVERAGE].astype(np.float64), np.where(selling, 1, -1)
        assert settings.statistics  # `prepare` has fitted them.
        orders["day"], orders["side"] = numbers, side
        day, limit = np.s_[:, : self.market.length], settings.volume_limit
        gains = prices / prices.mean(1, keepdims=True) - 1
        orders["shown"][day] = standardize(days, selling, settings.statistics)
        orders["advantage"][day] = 1e4 * side[:, None] * gains
        orders["capacity"][day] = 1 if limit is None else limit * days[..., VOLUME] / size
        orders["private"][:, 0, 0] = 1
        self.orders[envs] = orders

    def step(self, action: Tensor) -> Step:
        """Take quarters[N], or from a baseline the share[N, STEP_BARS] to ask of each bar."""
        orders, asked, envs = self.orders, action.numpy(force=True), np.arange(self.num_envs)
        bars = envs[:, None], STEP_BARS * orders["step"][:, None] + np.arange(STEP_BARS)
        last, remaining = orders["step"] == self.steps - 1, 1 - orders["fills"].sum(1)
        amount, shape = asked / QUARTERS, self.is_bar[orders["step"]]
        if asked.ndim > 1:
            amount, shape = asked.sum(1), shape * (asked + NOTHING**2)
        amount = np.where(last, remaining, np.minimum(amount, remaining))
        capacity, advantage = orders["capacity"][bars], orders["advantage"][bars]
        fills = np.minimum(shape * (amount / shape.sum(1))[:, None], capacity)
        # The day's last bar tries once more for any shortfall, and what is still left is charged.
        end = (self.market.length - 1) % STEP_BARS
        retry = fills[:, end] + last * (remaining - fills.sum(1))
        fills[:, end] = np.minimum(retry, capacity[:, end])
        remaining = np.maximum(remaining - fills.sum(1), 0)
        unfilled, impact = last * remaining, self.settings.impact
        gain = (fills * (advantage - impact * fills)).sum(1)
        gain += unfilled * (advantage[:, end] - impact * unfilled)

        orders["fills"][bars] = fills
        orders["step"] += 1
        day_gone = np.minimum(STEP_BARS * orders["step"] / self.market.length, 1)
        orders["private"][envs, orders["step"]] = np.c_[remaining, day_gone]
        ended = last | (remaining < NOTHING)
        metrics = {name: torch.from_numpy(v) for name, v in outcomes.measure(orders).items()}
        observation = final = self.observe()
        if ended[0]:
            self.finished = orders[0].copy()
        if ended.any():
            self.begin(envs[ended], *self.market.draw(self.random, int(ended.sum())))
            observation = self.observe()
        reward, terminated = torch.from_numpy(gain / 100).float(), torch.from_numpy(ended)
        return Step(observation, reward, terminated, torch.zeros_like(terminated), final, metrics)

    def observe(self) -> Observation:
        orders, count = self.orders, self.num_envs
        parts = [orders[name].reshape(count, -1) for name in ("shown", "private", "step")]
        whole_day = np.concatenate(parts, axis=1, dtype=np.float32)
        features = whole_day.copy()
        blocks = features[:, : parts[0].shape[1]].reshape(count, self.steps, -1)
        blocks[np.arange(self.steps) >= orders["step"][:, None]] = 0
        return Observation(torch.from_numpy(features), privileged=torch.from_numpy(whole_day))

    def baselines(self) -> Mapping[str, Callable[[Observation], Tensor]]:
        def follow(shares: np.ndarray, _observation: Observation) -> Tensor:
            return torch.from_numpy(schedules.by_step(shares)[self.orders["step"]])

        def hindsight(_observation: Observation) -> Tensor:
            advantages = self.orders["advantage"][:, : self.market.length]
            quarters = schedules.hindsight(advantages, self.settings.impact)
            return torch.from_numpy(quarters[np.arange(self.num_envs), self.orders["step"]])

        length, urgency = self.market.length, self.settings.urgency
        return {
            "twap": partial(follow, schedules.twap(length)),
            "vwap": partial(follow, schedules.vwap(self.market.training_days())),
            "almgren_chriss": partial(follow, schedules.almgren_chriss(length, urgency)),
            "hindsight": hindsight,
        }

    def summarize(self, values: Episodes) -> Metrics:
        days = values["day"].astype(np.int64)
        metrics = super().summarize({"fill_rate": values["fill_rate"]})
        dates = self.recorded.days.dates[days] if self.recorded else days
        return outcomes.summarize(values["pa_bps"], dates) | metrics

    def tabulate(self, episodes: Episodes) -> dict[str, list[Any]]:
        days, order = episodes["day"].astype(np.int64), episodes["day"].argsort()
        named = {"day": days}
        if self.recorded:
            named = {"symbol": self.recorded.days.symbols[days]}
            named["date"] = self.recorded.days.dates[days].astype(str)
        named["side"] = np.where(episodes["side"] > 0, "sell", "buy")
        metrics = {name: episodes[name] for name in ("pa_bps", "fill_rate", "return", "length")}
        return {name: column[order].tolist() for name, column in (named | metrics).items()}

    def render(self) -> np.ndarray:
        return picture.draw(self.orders[0], self.market.length)

    def render_ending(self) -> np.ndarray:
        return picture.draw(self.finished, self.market.length)

    def state_dict(self) -> State:
        return records.to_state(self.orders) | {"random": self.random.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        records.load_state(self.orders, state)
        self.random.bit_generator.state = state["random"]
