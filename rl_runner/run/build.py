"""From a config to a ready task and agent. Whatever cannot work is refused here."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

import torch

from rl_runner.adapters.seeding import forked_generators, seed_global_generators
from rl_runner.backends import ranks
from rl_runner.backends.cpu import precompile
from rl_runner.backends.kernels import interpreter, ltc_cpu
from rl_runner.backends.machine import usable_cores, using_threads
from rl_runner.backends.runtime import Runtime
from rl_runner.errors import UserError
from rl_runner.interfaces import Agent, BatchedEnv, Policy, TaskSpec
from rl_runner.networks.afterstate import AfterstateScores
from rl_runner.networks.ltc import LtcConfig
from rl_runner.run.checkpoints.weights import load_weights
from rl_runner.run.config import RunConfig
from rl_runner.run.memory import check_memory
from rl_runner.run.opponents import seat_opponent
from rl_runner.run.other_runs import StoredRuns
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.run.pairing import check_pairing
from rl_runner.run.policies import build_policy, check_core
from rl_runner.run.randomness import Stream, derive_seed

log = logging.getLogger(__name__)

LARGEST_SMALL_LAYER = 512 * 512  # This counts weights.
MOST_UNCHECKED_ENVS = 1024  # More than this many are made only once they are known to fit.
# Fusing saves a few hundred microseconds for each step of all the envs, and takes about a minute.
COMPILED_STEPS_PER_ENV = 100_000


def build_learner(
    config: RunConfig,
    device: torch.device,
    cleanup: ExitStack,
    from_step: int | None,
    adjust: Callable[[BatchedEnv], None],
) -> tuple[BatchedEnv, Agent, Runtime]:
    """`from_step` is None for a new run. `cleanup` is given whatever must be closed.

    `adjust` is given the task before its first episodes begin.
    """
    if device.type == "cpu" and getattr(config.algo, "fused", False) and usable_cores() > 1:
        precompile.start(interpreter.run)
        if isinstance(config.network, LtcConfig):
            precompile.start(ltc_cpu.backward)
    config.env.prepare()
    num_envs = config.env.num_envs // ranks.count()
    is_probed = num_envs > MOST_UNCHECKED_ENVS and not config.env.is_costly
    # Making a task may draw from the global generators, as a domain randomisation does.
    cleanup.enter_context(
        forked_generators(derive_seed(config.seed, Stream.TRAINING, 0, ranks.index()))
    )
    env = config.env.build(1 if is_probed else num_envs, training=True)
    cleanup.callback(env.close)
    if env.objections and from_step is None:
        raise UserError(env.objections[0])
    check_pairing(config, env.spec)
    # A task that cannot be saved restarts on resuming, and should not repeat its first episodes.
    seed = derive_seed(config.seed, Stream.TRAINING, from_step or 0, ranks.index())
    seed_global_generators(seed)
    torch.manual_seed(derive_seed(config.seed, Stream.AGENT))
    with using_threads(1):  # The rounding of orthogonal weights depends on the threads.
        policy = build_policy(config, env.spec)
    stays = config.device == "auto" and device.type == "cuda" and _suits_cpu(policy, env)
    runtime = _make_runtime(config, device := torch.device("cpu") if stays else device, seed)
    if stays:
        runtime.notes.append(
            "On a CPU task, this network is faster on the CPU, so the GPU is left idle. To use it "
            "all the same, set device=cuda."
        )
    if from_step is None:
        check_core(config, policy)
    check_memory(config, env.spec, policy, device, resuming=from_step is not None)
    if is_probed:
        env = config.env.build(num_envs, training=True)
        cleanup.callback(env.close)
    env = runtime.place(env)
    adjust(env)
    seat_opponent(env, policy, config.trust)
    agent = config.algo.build_agent(policy.to(device), env, runtime)
    if from_step is None and config.init_from:
        _take_weights(agent, config.init_from, config, env.spec)
    agent.meet(StoredRuns(config), is_new=from_step is None)
    return env, agent, runtime


def _make_runtime(config: RunConfig, device: torch.device, seed: int) -> Runtime:
    precision = "tf32" if config.precision == "auto" else config.precision
    compiles = config.steps >= COMPILED_STEPS_PER_ENV * config.env.num_envs
    runtime = Runtime(device, seed, precision, compiles)
    runtime.fused = getattr(config.algo, "fused", False)
    return runtime


def _suits_cpu(policy: Policy, env: BatchedEnv) -> bool:
    """Whether moving each step to the GPU and back would cost more than it saves."""
    if env.device.type != "cpu" or type(env).on is not BatchedEnv.on:
        return False
    # It scores only the legal moves, whose number a GPU would have to wait for.
    if any(isinstance(layer, AfterstateScores) for layer in policy.modules()):
        return True
    largest = max(weights.numel() for weights in policy.parameters())
    has_convolution = any(weights.dim() > 2 for weights in policy.parameters())
    return largest <= LARGEST_SMALL_LAYER and not has_convolution and not policy.state_size


def _take_weights(agent: Agent, source: str, config: RunConfig, spec: TaskSpec) -> None:
    path, checkpoint = open_checkpoint(source, prefer="best")
    has_critic = load_weights(agent.policy, checkpoint, path, spec, needs_critic=False)
    agent.start_from_trained(has_critic)
    if not has_critic:
        log.warning("The critic in %s does not fit, so only its actor is taken.", path)
    if checkpoint.config["network"] != config.to_dict()["network"]:
        log.warning("%s was trained with other settings: %s", path, checkpoint.config["network"])
