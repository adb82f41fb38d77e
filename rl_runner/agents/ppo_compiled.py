"""PPO on the CPU with its networks and losses compiled. It learns just what `Ppo` does."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from rl_runner.agents.figures import Figures
from rl_runner.agents.ppo import Ppo, PpoConfig, Targets
from rl_runner.agents.shards import in_shards
from rl_runner.agents.side_by_side import Both
from rl_runner.backends import mlp_cpu, ppo_cpu, ppo_ltc_cpu
from rl_runner.experience.array_rollout import collect_arrays
from rl_runner.experience.collector import Decision
from rl_runner.experience.nested import map_leaves
from rl_runner.experience.rollout import Rollout, Sequences
from rl_runner.interfaces import BatchedEnv
from rl_runner.networks.actor_critic import ActorCritic
from rl_runner.networks.compiled import CompiledActorCritic

SHARD_STEPS = 1024  # a gradient is cut by size and not by threads, so they cannot change its sum
LEAST_SHARD_COPIES = 128


class CompiledPpo(Ppo):
    def __init__(self, config: PpoConfig, policy: ActorCritic, env: BatchedEnv, seed: int) -> None:
        super().__init__(config, policy, env, seed)
        self.network = CompiledActorCritic(policy, self.optimizer.weights.numpy())
        self.bounds, self.threads = getattr(policy.head, "bounds", None), 1
        if self.bounds is not None:
            self.middle, self.half_range = (
                self.bounds.middle.numpy(),
                self.bounds.half_range.numpy(),
            )

    @contextmanager
    def sharing_threads(self) -> Iterator[Both]:
        """PyTorch's own would only spin beside ours."""
        self.threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with np.errstate(all="ignore"):  # the run names a NaN itself, once
                yield lambda first, second: (first(), second())
        finally:
            torch.set_num_threads(self.threads)

    def collect(self) -> Rollout:
        self.network.refresh()
        env, n_steps, spreads = self.collector.env, self.config.n_steps, len(self.network.log_std)
        draw = torch.randn if spreads else torch.rand
        self.noise = draw(n_steps, env.num_envs, spreads or 1).numpy()
        if env.step_arrays:
            shards = min(self.threads, env.num_envs // LEAST_SHARD_COPIES)
            share = partial(in_shards, shards=shards, threads=self.threads)
            return collect_arrays(self.collector, self.decide_arrays, n_steps, share)

        steps = iter(range(n_steps))

        def decide(*seen: Any) -> Decision:
            decision = self.decide_arrays(next(steps), slice(None), *map_leaves(seen, Tensor.numpy))
            return map_leaves(decision, torch.from_numpy)

        return self.collector.collect(decide, n_steps)

    def decide_arrays(
        self, t: int, copies: slice, observation: Any, state: Array, first: Array
    ) -> Any:
        outputs, state = self.network.actor.act(self.seen(observation, state, first))
        sample, log_prob = ppo_cpu.draw(outputs, self.network.log_std, self.noise[t, copies])
        if self.bounds is None:
            sample = sample.astype(np.int64)
            action = self.policy.head.to_action(torch.from_numpy(sample)).numpy()
        else:
            unit = np.minimum(np.maximum(sample, -1), 1).reshape(-1, *self.middle.shape)
            action = self.middle + self.half_range * unit
        return Decision._make([action, state, {"sample": sample, "log_prob": log_prob}])

    def seen(self, observation: Any, state: Array, first: Array) -> ppo_ltc_cpu.Sequences:
        elapsed = np.ones(len(first)) if observation.elapsed is None else observation.elapsed
        x = self.network.actor_reader(observation.features, None)
        return ppo_ltc_cpu.Sequences(x, state, first, np.ascontiguousarray(elapsed, np.float32))

    def rollout_values(self, rollout: Rollout) -> Tensor:
        """It also lays out the rollout for all the minibatches that follow."""
        parts = rollout.observation, rollout.state[:-1], rollout.first, rollout.notes
        observation, state, first, notes = map_leaves(
            parts, lambda part: part.flatten(0, 1).numpy()
        )
        self.for_actor = self.seen(observation, state, first)
        self.for_critic = x = self.network.critic_reader(
            observation.features, observation.privileged
        )
        self.drawn = notes["sample"].astype(np.float32, copy=False), notes["log_prob"]

        def work(part: slice) -> Array:
            return mlp_cpu.forward(self.network.critic, x[part])

        values = in_shards(work, len(x), min(self.threads, len(x) // SHARD_STEPS), self.threads)
        return torch.from_numpy(np.concatenate(values)).view_as(rollout.first)

    def gradient(
        self, rollout: Rollout, targets: Targets, batch: Sequences, both: Both
    ) -> tuple[Figures, Tensor]:
        config, network, rows = self.config, self.network, batch.rows.numpy()
        advantages, returns = (part.numpy().ravel() for part in targets[:2])
        centre, spread, share = 0.0, 1.0, 1 / rows.size
        if config.normalize_advantage:
            centre, spread = ppo_cpu.moments(advantages, rows.ravel())
        goal = ppo_cpu.Objective(
            *(*self.drawn, advantages, network.log_std, np.exp(-network.log_std)),
            *(centre, spread + 1e-8, float(self.clip_range), config.ent_coef, share),
        )
        network.actor.refresh()

        def work(part: slice) -> tuple[Array, Array]:
            own, figures = rows[:, part].copy(), np.zeros(len(ppo_cpu.FIGURES))
            slopes = np.zeros(len(self.optimizer.weights), np.float32)
            d_log_std, d_actor, d_critic = (slopes[side] for side in network.parts)
            network.actor.gradient(self.for_actor, own, goal, d_actor, d_log_std, figures)
            figures[ppo_cpu.VALUE_LOSS] = ppo_cpu.critic_gradient(
                network.critic,
                self.for_critic,
                own.ravel(),
                returns,
                share,
                config.vf_coef,
                d_critic,
            )
            return slopes, figures

        shards = in_shards(work, rows.shape[1], rows.size // SHARD_STEPS, self.threads)
        slopes, sums = (sum(parts[1:], parts[0]) for parts in zip(*shards, strict=True))
        network.actor.unconstrain(slopes[network.parts[1]])
        figures = dict(zip(ppo_cpu.FIGURES, torch.from_numpy(sums.astype(np.float32)), strict=True))
        return figures, torch.from_numpy(slopes)
