"""Playing whole episodes with a frozen policy, and the metrics that come of them."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rl_runner.adapters.seeding import forked_generators
from rl_runner.backends.cpu.trace import Trace
from rl_runner.backends.cuda.tasks import for_evaluation
from rl_runner.backends.guard import Guard
from rl_runner.experience.batch import joined
from rl_runner.experience.checks import finite_rows
from rl_runner.experience.collector import Decision, act_safely, lasting_steps
from rl_runner.experience.episode_stats import CPU, joined_episodes, outcome_columns
from rl_runner.experience.transfer import to_device
from rl_runner.interfaces import BatchedEnv, Episodes, Metrics, Observation, Policy, TaskConfig
from rl_runner.run.config import EvalConfig
from rl_runner.run.evaluation.wave import (
    GLITCHES,
    Wave,
    may_be_staggered,
    was_staggered,
    without_glitches,
)
from rl_runner.run.randomness import Stream, derive_seed

log = logging.getLogger(__name__)

SCORING_SEED = 1
PLAIN_STEPS = 16  # An evaluation that is this short would not repay the cost of a trace.
BLOCK_STEPS = 64  # A task on a GPU is asked which episodes have ended only after this many steps.

# It maps (observation, first) to what `act_safely` returns.
Act = Callable[[Observation, Tensor], tuple[Decision, Tensor, Tensor]]


def evaluation_env(
    task: TaskConfig, settings: EvalConfig, device: torch.device = CPU
) -> BatchedEnv:
    """`device` is the policy's. The task joins it there if it can."""
    with forked_generators(0):  # Making a task may draw from them.
        env = task.build(task.evaluation_envs(settings.episodes), training=False)
    return for_evaluation(env, device) if settings.fused else env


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
    before_step: Callable[[], object] = lambda: None,
) -> Episodes:
    """Play `settings.episodes` episodes. Neither the policy nor any global generator changes."""
    device = next(policy.parameters()).device
    state = torch.zeros(env.num_envs, policy.state_size, device=device)
    steps = 0

    def decide(observation: Observation, state: Tensor, first: Tensor) -> Decision:
        return Decision(*policy.act(observation, state, first, settings.deterministic), {})

    # Each evaluation makes its own trace, so a run's score and rl-eval's round alike.
    fast = plain = partial(act_safely, decide)

    def act(observation: Observation, first: Tensor) -> tuple[Decision, Tensor, Tensor]:
        nonlocal state, steps, fast
        before_step()
        steps += 1
        if steps == PLAIN_STEPS + 1 and settings.fused and device.type == "cpu":
            fast = Trace(plain, Guard(policy, policy.act))  # type: ignore[assignment]
        observation, first = to_device((observation, first), device)
        results = fast(observation, state, first)
        state = results[0].state
        return results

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
        **{name: int(episodes[name].sum()) for name in GLITCHES if name in episodes},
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
    def decide(observation: Observation, state: Tensor, _first: Tensor) -> Decision:
        return Decision(rule(observation).to(env.device), state, {})

    def act(observation: Observation, first: Tensor) -> tuple[Decision, Tensor, Tensor]:
        return act_safely(decide, observation, first, first)

    return _play(act, env, settings, seed, Stream.SCORING, env.device)


def task_metrics(env: BatchedEnv, episodes: Episodes) -> Metrics:
    tallied = ("return", "length", *GLITCHES)
    return env.summarize({name: v for name, v in episodes.items() if name not in tallied})


def _play(
    act: Act, env: BatchedEnv, settings: EvalConfig, seed: int, stream: Stream, device: torch.device
) -> Episodes:
    """Play with global generators of its own, since both a policy and a task may draw on them."""
    gpus = {each for each in (device, env.device) if each.type == "cuda"}
    own_seed = derive_seed(seed, stream)
    with forked_generators(own_seed), torch.random.fork_rng(devices=gpus), torch.no_grad():
        torch.manual_seed(own_seed)
        episodes = _play_waves(act, env, settings, seed, stream, skips_first=False)
        if env.may_stagger and may_be_staggered(episodes, env.spec.time_limit, env.num_envs):
            later = _play_waves(act, env, settings, seed, stream, skips_first=True)
            episodes = later if was_staggered(episodes, later) else episodes
    if cut_short := int(episodes.pop("_cut_short").sum()):
        log.warning(
            f"{cut_short} of {len(episodes['return'])} evaluation episodes had not ended after "
            f"{env.spec.time_limit or settings.max_steps} steps, and were cut there. Raise "
            "eval.max_steps (max_steps in rl-eval), or give the task a time limit."
        )
    del episodes["_truncated"]
    return without_glitches(episodes)


def _play_waves(
    act: Act, env: BatchedEnv, settings: EvalConfig, seed: int, stream: Stream, skips_first: bool
) -> Episodes:
    """Each env plays one episode a wave. Taking the first to finish would favour short episodes."""
    count = env.episode_count or settings.episodes
    limit, waves = env.spec.time_limit or settings.max_steps, []
    for number, played in enumerate(range(0, count, env.num_envs), start=1):
        playing = torch.arange(env.num_envs, device=env.device) < count - played
        waves.append(wave := Wave(playing, env.spec.agents, skips_first))
        observation = env.reset_to(played, derive_seed(seed, stream, number))
        _play_wave(act, env, observation, wave, limit * (1 + skips_first))
    return joined_episodes([wave.tally.take() for wave in waves])


def _play_wave(act: Act, env: BatchedEnv, observation: Observation, wave: Wave, limit: int) -> None:
    env.pause(~wave.playing.numpy(force=True))
    first, rows = torch.ones_like(wave.playing), []
    observation, step_of = observation.map(Tensor.clone), lasting_steps(env, Guard(env, env.step))
    for steps_left in reversed(range(limit)):
        decision, was_valid, has_action = act(observation, first)
        action, was_valid = decision.action.to(env.device, copy=True), was_valid.to(env.device)
        step = step_of(action)
        is_valid = was_valid & finite_rows(step.final_observation.features)
        row = outcome_columns(step) | {"has_action": has_action.to(env.device, copy=True)}
        row |= {k: v for k in ("mask", "elapsed") if (v := getattr(observation, k)) is not None}
        rows.append(row | {"is_valid": is_valid})
        ended = step.terminated | step.truncated
        observation, first = step.observation, ended >= was_valid
        # A task on the CPU may be slow, so it is paused as soon as an episode ends.
        has_news = env.device.type == "cpu" and (ended & wave.playing).any()
        if has_news or len(rows) == BLOCK_STEPS or not steps_left:
            wave.add(joined(rows, torch.stack), is_last=not steps_left)
            playing, rows = wave.playing.numpy(force=True), []
            if not playing.any():
                return
            env.pause(~playing)
