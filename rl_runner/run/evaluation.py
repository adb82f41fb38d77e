"""Playing whole episodes with a frozen policy, and the figures that come of them."""

import logging
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.errors import UserError
from rl_runner.experience.checks import check_finite, check_observation, check_step
from rl_runner.experience.tally import Tally
from rl_runner.interfaces import BatchedEnv, Episodes, Metrics, Observation, Policy, TaskConfig
from rl_runner.run.config import DEVICES, LARGEST_SEED, EvalConfig, RunConfig, changed
from rl_runner.run.folder import open_checkpoint
from rl_runner.run.machine import choose_device, using_threads
from rl_runner.run.opponents import seat_opponent
from rl_runner.run.randomness import Stream, derive_seed
from rl_runner.run.trust import check_trust
from rl_runner.run.weights import check_same_spaces, restore_policy
from rl_runner.settings import setting

log = logging.getLogger(__name__)

SCORING_SEED = 1

Act = Callable[[Observation, Tensor], Tensor]  # (observation, first) -> action


@dataclass
class ScoringConfig:
    """The keys of `rl-eval`."""

    checkpoint: str = setting("", "A run folder, for its best checkpoint, or a file.")
    episodes: int = setting(100, "Episodes to play.", low=1)
    seed: int = setting(SCORING_SEED, "Decides the episodes.", low=0, high=LARGEST_SEED)
    deterministic: bool | None = setting(None, "Null is the run's eval.deterministic.")
    max_steps: int | None = setting(None, "Null is the run's eval.max_steps.", low=1)
    format: str = setting("table", "How to print the result.", choices=("table", "json"))
    device: str = setting("auto", "`auto` is CUDA if there is a GPU.", choices=DEVICES)
    threads: int | None = setting(None, "Null is the cores that it may use.", low=1, high=1024)
    trust: bool = setting(False, "Let the checkpoint's config import the modules that it names.")
    env: dict[str, Any] = setting({}, "Changes to the task, as in env.wind_scale=15.")


def score_checkpoint(request: ScoringConfig) -> dict[str, Any]:
    """Evaluate a checkpoint on its own task, with the request's changes."""
    if not request.checkpoint:
        raise UserError("Name what to evaluate: checkpoint=RUN_FOLDER_OR_FILE.")
    device = choose_device(request.device)
    path, checkpoint = open_checkpoint(request.checkpoint, prefer="best")
    check_trust(path, checkpoint.config, request.trust)
    config = RunConfig.from_dict(changed(checkpoint.config, {"env": request.env}))
    asked = {name: getattr(request, name) for name in ("episodes", "deterministic", "max_steps")}
    settings = replace(config.eval, **{k: value for k, value in asked.items() if value is not None})
    policy = restore_policy(config, checkpoint, path).to(device)
    with using_threads(request.threads), closing(evaluation_env(config.env, settings)) as env:
        check_same_spaces(checkpoint.spec, env.spec, path)
        seat_opponent(config.env, env, policy, request.trust)
        return score(policy, env, settings, request.seed)


def evaluation_env(task: TaskConfig, settings: EvalConfig) -> BatchedEnv:
    return task.build(task.evaluation_copies(settings.episodes), training=False)


def score(policy: Policy, env: BatchedEnv, settings: EvalConfig, seed: int) -> dict[str, Any]:
    """The result to report: on episodes that never choose a checkpoint, beside any baselines."""
    result = evaluate(policy, env, settings, seed, Stream.SCORING)
    baselines = {}
    for name, rule in env.baselines().items():
        episodes = _play(_memoryless(rule), env, settings, seed, Stream.SCORING)
        baselines[name] = {"return_mean": float(episodes["return"].mean())}
        baselines[name] |= task_metrics(env, episodes)  # type: ignore[arg-type]
    return result | ({"baselines": baselines} if baselines else {})


def evaluate(
    policy: Policy, env: BatchedEnv, settings: EvalConfig, seed: int, stream: Stream
) -> dict[str, Any]:
    """Play `settings.episodes` episodes. Neither the policy nor torch's generators change."""
    device = next(policy.parameters()).device
    state = torch.zeros(env.num_envs, policy.state_size, device=device)

    def act(observation: Observation, first: Tensor) -> Tensor:
        nonlocal state
        observation = observation.map(lambda part: part.to(device))
        action, state = policy.act(observation, state, first.to(device), settings.deterministic)
        return action

    was_training = policy.training
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(derive_seed(seed, stream))
        policy.eval()
        episodes = _play(act, env, settings, seed, stream)
        policy.train(was_training)

    returns, metrics = episodes["return"], task_metrics(env, episodes)
    figures = {"return_mean": float(returns.mean()), "return_std": float(returns.std())}
    return {
        "episodes": len(returns),
        "seed": seed,
        **figures,
        "length_mean": float(episodes["length"].mean()),
        "score": (metrics | figures)[env.spec.score],
        "metrics": metrics,
    }


def task_metrics(env: BatchedEnv, episodes: Episodes) -> Metrics:
    return env.summarize({k: v for k, v in episodes.items() if k not in ("return", "length")})


@torch.no_grad()
def _play(act: Act, env: BatchedEnv, settings: EvalConfig, seed: int, stream: Stream) -> Episodes:
    """In waves of one episode a copy: taking the first to finish would favour short episodes."""
    tally, cut_short = Tally(env.num_envs, env.spec.agents), 0
    for wave in range(math.ceil(settings.episodes / env.num_envs)):
        playing = np.arange(env.num_envs) < settings.episodes - wave * env.num_envs
        observation = env.reset(derive_seed(seed, stream, 1 + wave))
        check_observation(observation)
        first = torch.ones(env.num_envs, dtype=torch.bool)
        tally.restart()
        for steps_left in range(env.spec.time_limit or settings.max_steps, 0, -1):
            action = act(observation, first)
            check_finite("action", action)
            step = env.step(action)
            check_step(step)
            observation, first = step.observation, step.terminated | step.truncated
            if steps_left == 1:
                cut_short += (playing & ~first.numpy(force=True)).sum()
                step = step._replace(truncated=~step.terminated)
            playing &= ~tally.add(step, playing)
            if not playing.any():
                break
    if cut_short:
        log.warning(
            "%d of %d evaluation episodes had not ended after %d steps, and were cut there. "
            "Raise eval.max_steps (max_steps in rl-eval), or give the task a time limit.",
            *(cut_short, settings.episodes, env.spec.time_limit or settings.max_steps),
        )
    return tally.take()


def _memoryless(rule: Callable[[Observation], Tensor]) -> Act:
    return lambda observation, _first: rule(observation)
