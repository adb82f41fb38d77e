"""Playing whole episodes with a frozen policy, and the metrics that come of them."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.adapters.seeding import forked_generators
from rl_runner.backends.replay.graph import CpuGraph
from rl_runner.experience.checks import check_finite, check_observation, check_step
from rl_runner.experience.episode_stats import EpisodeStats
from rl_runner.interfaces import (
    BatchedEnv,
    Episodes,
    Metrics,
    Observation,
    Policy,
    Step,
    TaskConfig,
)
from rl_runner.run.config import EvalConfig
from rl_runner.run.randomness import Stream, derive_seed

log = logging.getLogger(__name__)

SCORING_SEED = 1
PLAIN_STEPS = 32  # An evaluation that is this short would not repay the cost of a recording.

Act = Callable[[Observation, Tensor], Tensor]  # It maps (observation, first) to an action.


def evaluation_env(task: TaskConfig, settings: EvalConfig) -> BatchedEnv:
    with forked_generators(0):  # Making a task may draw from them.
        return task.build(task.evaluation_envs(settings.episodes), training=False)


def evaluate(
    policy: Policy, env: BatchedEnv, settings: EvalConfig, seed: int, stream: Stream
) -> dict[str, Any]:
    return describe(env, play(policy, env, settings, seed, stream), settings, seed)


def play(
    policy: Policy,
    env: BatchedEnv,
    settings: EvalConfig,
    seed: int,
    stream: Stream,
    before_step: Callable[[], None] = lambda: None,
) -> Episodes:
    """Play `settings.episodes` episodes. Neither the policy nor any global generator changes."""
    device = next(policy.parameters()).device
    state = torch.zeros(env.num_envs, policy.state_size, device=device)
    steps = 0

    def plain(observation: Observation, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        return policy.act(observation, state, first, settings.deterministic)

    # Each evaluation makes its own recording, so a run's score and rl-eval's round alike.
    may_replay = settings.fused and device.type == "cpu"
    fast = CpuGraph(plain, policy, device, pure=True) if may_replay else plain

    def act(observation: Observation, first: Tensor) -> Tensor:
        nonlocal state, steps
        before_step()
        steps += 1
        if device != env.device:
            observation = observation.map(lambda part: part.to(device))
        choose = fast if steps > PLAIN_STEPS else plain
        action, state = choose(observation, state, first.to(device))
        return action

    was_training = policy.training
    policy.eval()
    try:
        return _play(act, env, settings, seed, stream, device)
    finally:
        policy.train(was_training)


def describe(
    env: BatchedEnv, episodes: Episodes, settings: EvalConfig, seed: int
) -> dict[str, Any]:
    returns, metrics = episodes["return"], task_metrics(env, episodes)
    overall = {"return_mean": float(returns.mean()), "return_std": float(returns.std())}
    return {
        "episodes": len(returns),
        "seed": seed,
        "deterministic": settings.deterministic,
        **overall,
        "length_mean": float(episodes["length"].mean()),
        "score": (metrics | overall)[env.spec.score],
        "metrics": metrics,
    }


def baseline_results(env: BatchedEnv, settings: EvalConfig, seed: int) -> dict[str, Any]:
    """Return a result's "baselines", if there are any, on the episodes that score a policy."""
    baselines: dict[str, Metrics] = {}
    for name, rule in env.baselines().items():
        episodes = play_baseline(rule, env, settings, seed)
        baselines[name] = {"return_mean": float(episodes["return"].mean())}
        baselines[name] |= task_metrics(env, episodes)
    return {"baselines": baselines} if baselines else {}


def play_baseline(
    rule: Callable[[Observation], Tensor], env: BatchedEnv, settings: EvalConfig, seed: int
) -> Episodes:
    return _play(lambda seen, _first: rule(seen), env, settings, seed, Stream.SCORING, env.device)


def task_metrics(env: BatchedEnv, episodes: Episodes) -> Metrics:
    return env.summarize({k: v for k, v in episodes.items() if k not in ("return", "length")})


def _play(
    act: Act, env: BatchedEnv, settings: EvalConfig, seed: int, stream: Stream, device: torch.device
) -> Episodes:
    """Play with global generators of its own, since both a policy and a task may draw on them."""
    gpus = {each for each in (device, env.device) if each.type == "cuda"}
    own_seed = derive_seed(seed, stream)
    with forked_generators(own_seed), torch.random.fork_rng(devices=gpus), torch.no_grad():
        torch.manual_seed(own_seed)
        return _play_waves(act, env, settings, seed, stream)


def _play_waves(
    act: Act, env: BatchedEnv, settings: EvalConfig, seed: int, stream: Stream
) -> Episodes:
    """Each env plays one episode a wave. Taking the first to finish would favour short episodes."""
    tally, cut_short = EpisodeStats(env.num_envs, env.spec.agents), 0
    count = env.episode_count or settings.episodes
    limit = env.spec.time_limit or settings.max_steps
    for wave, played in enumerate(range(0, count, env.num_envs)):
        playing = np.arange(env.num_envs) < count - played
        observation = env.reset_to(played, derive_seed(seed, stream, 1 + wave))
        check_observation(observation)
        env.pause(~playing)
        first = torch.ones(env.num_envs, dtype=torch.bool)
        tally.restart()
        for steps_left in range(limit, 0, -1):
            action = act(observation, first)
            check_finite("action", action)
            step = env.step(action.to(env.device, copy=True))  # A replay reuses its results.
            check_step(step)
            observation, first = step.observation, step.terminated | step.truncated
            if steps_left == 1:
                cut_short += (playing & ~_game_over(step)).sum()
                step = step._replace(truncated=~step.terminated, partial=None)
            if np.count_nonzero(tally.add(step, playing)):
                playing &= ~_game_over(step)
                if not playing.any():
                    break
                env.pause(~playing)
    if cut_short:
        log.warning(
            f"{cut_short} of {count} evaluation episodes had not ended after {limit} steps, and "
            "were cut there. Raise eval.max_steps (max_steps in rl-eval), or give the task a time "
            "limit."
        )
    return tally.take()


def _game_over(step: Step) -> np.ndarray:
    """After a lost life, say, the policy starts afresh but the game goes on."""
    ended = step.terminated | step.truncated
    return (ended if step.partial is None else ended & ~step.partial).numpy(force=True)
