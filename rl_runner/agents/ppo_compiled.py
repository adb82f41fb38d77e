"""PPO on the CPU with its networks and losses compiled. It learns just what `Ppo` does."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from rl_runner.agents.figures import Figures
from rl_runner.agents.ppo import Ppo, PpoConfig, Targets
from rl_runner.agents.side_by_side import Both
from rl_runner.experience.collector import Decision
from rl_runner.experience.rollout import Rollout, Sequences
from rl_runner.interfaces import BatchedEnv, Observation
from rl_runner.kernels import mlp_cpu, ppo_cpu, ppo_ltc_cpu
from rl_runner.networks.actor_critic import ActorCritic
from rl_runner.networks.compiled import CompiledActorCritic, LtcActor

SHARD_STEPS = 1024  # work is cut by size and not by threads, so that they cannot change the result
MOST_SHARDS = 32

_helpers = ThreadPoolExecutor(MOST_SHARDS, "rl_runner")  # its threads start at first use


def _rows(values: Tensor) -> Array:
    """Map [T, N, ...] to [T x N, ...]."""
    return np.ascontiguousarray(values.numpy()).reshape(
        len(values) * values.shape[1], *values.shape[2:]
    )


class CompiledPpo(Ppo):
    def __init__(self, config: PpoConfig, policy: ActorCritic, env: BatchedEnv, seed: int) -> None:
        super().__init__(config, policy, env, seed)
        self.network = CompiledActorCritic(policy, self.optimizer.weights.numpy())
        self.towers: Any = policy.actor, policy.critic
        self.threads = 1

    @contextmanager
    def sharing_threads(self) -> Iterator[Both]:
        """PyTorch's own would only spin beside ours."""
        self.threads = torch.get_num_threads()
        torch.set_num_threads(1)
        if isinstance(self.network.actor, LtcActor):
            self.network.actor.rewire()
        self.network.actor.refresh()
        try:
            yield lambda first, second: (first(), second())
        finally:
            torch.set_num_threads(self.threads)

    def in_shards(self, work: Callable[[slice], Any], count: int, steps: int) -> list[Any]:
        """Do the work on each part of range(count), which stands for that many steps in all."""
        shards = min(max(steps // SHARD_STEPS, 1), MOST_SHARDS, count)
        parts = [slice(count * i // shards, count * (i + 1) // shards) for i in range(shards)]
        each = -(-shards // self.threads)

        def run(start: int) -> list[Any]:
            return [work(part) for part in parts[start : start + each]]

        others = [_helpers.submit(run, start) for start in range(each, shards, each)]
        return run(0) + [result for other in others for result in other.result()]

    def decide(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        log_std, count = self.network.log_std, len(first)
        outputs, following = self.network.actor.act(self.seen(observation, state, first))
        noise = torch.randn(count, len(log_std)) if len(log_std) else torch.rand(count, 1)
        sample, log_prob = map(torch.from_numpy, ppo_cpu.draw(outputs, log_std, noise.numpy()))
        notes = {"sample": sample if len(log_std) else sample.long(), "log_prob": log_prob}
        return Decision(
            self.policy.head.to_action(notes["sample"]), torch.from_numpy(following), notes
        )

    def seen(self, observation: Observation, state: Tensor, first: Tensor) -> ppo_ltc_cpu.Sequences:
        elapsed = torch.ones(len(first)) if observation.elapsed is None else observation.elapsed
        parts = self.towers[0].read(observation).float(), state, first, elapsed.float()
        return ppo_ltc_cpu.Sequences(*(part.contiguous().numpy() for part in parts))

    def rollout_values(self, rollout: Rollout) -> Tensor:
        """It also lays out the rollout for all the minibatches that follow."""
        flat = rollout.observation.map(lambda part: part.flatten(0, 1))
        self.for_actor = self.seen(flat, rollout.state[:-1].flatten(0, 1), rollout.first.flatten())
        self.for_critic = x = self.towers[1].read(flat).float().contiguous().numpy()
        self.notes = _rows(rollout.notes["sample"].float()), _rows(rollout.notes["log_prob"])
        values = self.in_shards(
            lambda part: mlp_cpu.forward(self.network.critic, x[part]), len(x), len(x) // 4
        )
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
            *(*self.notes, advantages, network.log_std, np.exp(-network.log_std)),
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

        shards = self.in_shards(work, rows.shape[1], rows.size)
        slopes, sums = (sum(parts[1:], parts[0]) for parts in zip(*shards, strict=True))
        network.actor.unconstrain(slopes[network.parts[1]])
        figures = dict(zip(ppo_cpu.FIGURES, torch.from_numpy(sums.astype(np.float32)), strict=True))
        return figures, torch.from_numpy(slopes)
