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
from rl_runner.interfaces import BatchedEnv, Episodes, Metrics, Observation, State, Step, TaskSpec

QUARTERS = 4
NOTHING = 1e-9  # of an order: what rounding may leave


class ExecutionBatch(BatchedEnv):
    """Fills and what remains are shares of the order. The privileged view shows the whole day."""

    def __init__(
        self, settings: ExecutionSettings, market: Market, num_envs: int, notes: Sequence[str] = ()
    ) -> None:
        length, self.steps = market.length, market.length // STEP_BARS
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
                ("side", "f8"),  # 1 sells, and -1 buys
                ("shown", "f4", (length, 6)),  # the whole day, standardised
                ("advantage", "f8", length),  # bps: what each bar's price gains on the day's mean
                ("capacity", "f8", length),  # the most that each bar can fill
                ("fills", "f8", length),
                ("private", "f4", (self.steps + 1, 2)),
                ("step", "i8"),
            ],
        )
        self.finished = self.orders[0].copy()  # the first copy's last order, for its picture

    def reset(self, seed: int) -> Observation:
        self.random = np.random.default_rng(seed)
        self.begin(np.arange(self.num_envs), *self.market.draw(self.random, self.num_envs))
        return self.observe()

    def reset_to(self, first_episode: int, seed: int) -> Observation:
        if self.recorded is None:
            return self.reset(seed)
        self.random, copies = np.random.default_rng(seed), np.arange(self.num_envs)
        rows = self.recorded.rows.take(first_episode + copies, mode="wrap")
        self.begin(copies, self.recorded.days.bars[rows], rows)
        return self.observe()

    def begin(self, copies: np.ndarray, days: np.ndarray, numbers: np.ndarray) -> None:
        """Give those copies new orders, on days[len(copies), L, 6]."""
        settings, orders = self.settings, np.zeros(len(copies), self.orders.dtype)
        share_sold = {"sell": 1, "buy": 0, "both": 0.5}[settings.side]
        selling = self.random.random(len(copies)) < share_sold
        size = self.random.lognormal(
            settings.size_log_mean, settings.size_log_std, (len(copies), 1)
        )
        prices, side = days[..., AVERAGE].astype(np.float64), np.where(selling, 1, -1)
        assert settings.statistics  # `prepare` has fitted them
        orders["day"], orders["side"] = numbers, side
        orders["shown"] = standardize(days, selling, settings.statistics)
        orders["advantage"] = 1e4 * side[:, None] * (prices / prices.mean(1, keepdims=True) - 1)
        limit = settings.volume_limit
        orders["capacity"] = 1 if limit is None else limit * days[..., VOLUME] / size
        orders["private"][:, 0, 0] = 1
        self.orders[copies] = orders

    def step(self, action: Tensor) -> Step:
        """Takes quarters[N], or from a baseline the share[N, STEP_BARS] to ask of each bar."""
        orders, asked, copies = self.orders, action.numpy(force=True), np.arange(self.num_envs)
        bars = copies[:, None], STEP_BARS * orders["step"][:, None] + np.arange(STEP_BARS)
        last, remaining = orders["step"] == self.steps - 1, 1 - orders["fills"].sum(1)
        if asked.ndim == 1:
            amount, shape = asked / QUARTERS, np.ones((self.num_envs, STEP_BARS))
        else:
            amount, shape = asked.sum(1), asked + NOTHING**2
        amount = np.where(last, remaining, np.minimum(amount, remaining))
        capacity, advantage = orders["capacity"][bars], orders["advantage"][bars]
        fills = np.minimum(shape * (amount / shape.sum(1))[:, None], capacity)
        # The day's last bar tries once more for any shortfall, and what is still left is charged.
        retry = fills[:, -1] + last * (remaining - fills.sum(1))
        fills[:, -1] = np.minimum(retry, capacity[:, -1])
        remaining = np.maximum(remaining - fills.sum(1), 0)
        unfilled, impact = last * remaining, self.settings.impact
        gain = (fills * (advantage - impact * fills)).sum(1)
        gain += unfilled * (advantage[:, -1] - impact * unfilled)

        orders["fills"][bars] = fills
        orders["step"] += 1
        orders["private"][copies, orders["step"]] = np.c_[remaining, orders["step"] / self.steps]
        ended = last | (remaining < NOTHING)
        metrics = {name: torch.from_numpy(v) for name, v in outcomes.measure(orders).items()}
        observation = final = self.observe()
        if ended[0]:
            self.finished = orders[0].copy()
        if ended.any():
            self.begin(copies[ended], *self.market.draw(self.random, int(ended.sum())))
            observation = self.observe()
        reward, never = (
            torch.from_numpy(gain / 100).float(),
            torch.zeros(len(ended), dtype=torch.bool),
        )
        return Step(observation, reward, torch.from_numpy(ended), never, final, metrics)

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
            return torch.from_numpy(shares.reshape(-1, STEP_BARS)[self.orders["step"]])

        def hindsight(_observation: Observation) -> Tensor:
            quarters = schedules.hindsight(self.orders["advantage"], self.settings.impact)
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
        figures = super().summarize({"fill_rate": values["fill_rate"]})
        dates = self.recorded.days.dates[days] if self.recorded else days
        return outcomes.summarize(values["pa_bps"], dates) | figures

    def tabulate(self, episodes: Episodes) -> dict[str, list[Any]]:
        days, order = episodes["day"].astype(np.int64), episodes["day"].argsort()
        named = {"day": days}
        if self.recorded:
            named = {"symbol": self.recorded.days.symbols[days]}
            named["date"] = self.recorded.days.dates[days].astype(str)
        named["side"] = np.where(episodes["side"] > 0, "sell", "buy")
        figures = {name: episodes[name] for name in ("pa_bps", "fill_rate", "return", "length")}
        return {name: column[order].tolist() for name, column in (named | figures).items()}

    def render(self) -> np.ndarray:
        return picture.draw(self.orders[0])

    def render_ending(self) -> np.ndarray:
        return picture.draw(self.finished)

    def state_dict(self) -> State:
        return records.to_state(self.orders) | {"random": self.random.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        records.load_state(self.orders, state)
        self.random.bit_generator.state = state["random"]
