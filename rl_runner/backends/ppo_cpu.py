"""PPO's losses and their hand-derived gradients, compiled for the CPU. `agents/ppo.py` is the twin.

A rollout's T x N steps are rows. A policy's outputs are the means of Gaussians or, where there is
no `log_std`, the logits of one choice. A name with `d_` is a gradient.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends import mlp_cpu
from rl_runner.backends.jit import compiled, helper, routine
from rl_runner.backends.mlp_cpu import BLOCK, Mlp

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
FIGURES = ("policy_loss", "entropy", "approx_kl", "clip_fraction", "value_loss")
POLICY_LOSS, ENTROPY, APPROX_KL, CLIP_FRACTION, VALUE_LOSS = range(len(FIGURES))


class Objective(NamedTuple):
    sample: Array  # [rows, K] float32, even for a choice
    log_prob: Array  # [rows] when it was drawn
    advantage: Array  # [rows]
    log_std: Array
    inverse_std: Array
    centre: float  # of the minibatch's advantages
    spread: float
    clip_range: float
    ent_coef: float
    share: float  # one over the steps in the minibatch


@helper
def log_normalizer(logits: Array) -> float:
    largest, total = logits[0], 0.0
    for logit in logits:
        largest = max(largest, logit)
    for logit in logits:
        total += math.exp(logit - largest)
    return largest + math.log(total)


@compiled
def draw(outputs: Array, log_std: Array, noise: Array) -> tuple[Array, Array]:
    """A sample[N, K] and its log-probability[N], from normal noise, or uniform for a choice."""
    sample, log_prob = np.empty(noise.shape, np.float32), np.zeros(len(noise), np.float32)
    for k in range(len(log_std)):
        std = math.exp(log_std[k])
        for i in range(len(noise)):
            sample[i, k] = outputs[i, k] + std * noise[i, k]
            log_prob[i] -= 0.5 * noise[i, k] ** 2 + log_std[k] + HALF_LOG_TWO_PI
    for i in range(0 if len(log_std) else len(noise)):
        normalizer, left, chosen = log_normalizer(outputs[i]), noise[i, 0], 0
        for option in range(outputs.shape[1] - 1):
            left -= math.exp(outputs[i, option] - normalizer)
            chosen += left >= 0
        sample[i, 0], log_prob[i] = chosen, outputs[i, chosen] - normalizer
    return sample, log_prob


@helper
def surrogate(goal: Objective, row: int, log_prob: float, entropy: float, figures: Array) -> float:
    """Add one step's share to the figures, and return the gradient of its log-probability."""
    log_ratio = np.float32(log_prob - goal.log_prob[row])
    ratio, advantage = math.exp(log_ratio), (goal.advantage[row] - goal.centre) / goal.spread
    gain = ratio * advantage
    clipped = min(max(ratio, 1 - goal.clip_range), 1 + goal.clip_range) * advantage
    figures[POLICY_LOSS] -= goal.share * (clipped if clipped < gain else gain)
    figures[ENTROPY] += goal.share * entropy
    figures[APPROX_KL] += goal.share * (ratio - 1 - log_ratio)
    figures[CLIP_FRACTION] += goal.share * (abs(ratio - 1) > goal.clip_range)
    return 0.0 if clipped < gain else -goal.share * gain


@routine
def actor_loss(goal: Objective, row: int, outputs: Array, d_log_std: Array, figures: Array) -> None:
    """Replace one step's outputs with their gradient."""
    bonus, log_prob, entropy = goal.share * goal.ent_coef, 0.0, 0.0
    if len(goal.log_std):
        for k in range(len(outputs)):
            outputs[k] = (goal.sample[row, k] - outputs[k]) * goal.inverse_std[k]
            log_prob -= 0.5 * outputs[k] * outputs[k] + goal.log_std[k] + HALF_LOG_TWO_PI
            entropy += 0.5 + goal.log_std[k] + HALF_LOG_TWO_PI
        d_log_prob = surrogate(goal, row, log_prob, entropy, figures)
        for k in range(len(outputs)):
            d_log_std[k] += d_log_prob * (outputs[k] * outputs[k] - 1) - bonus
            outputs[k] *= d_log_prob * goal.inverse_std[k]
    else:
        normalizer, chosen = log_normalizer(outputs), int(goal.sample[row, 0])
        for k in range(len(outputs)):
            outputs[k] -= normalizer
            entropy -= math.exp(outputs[k]) * outputs[k]
        d_log_prob = surrogate(goal, row, outputs[chosen], entropy, figures)
        for k in range(len(outputs)):
            pull = bonus * (outputs[k] + entropy) - d_log_prob
            outputs[k] = math.exp(outputs[k]) * pull + d_log_prob * (k == chosen)


@compiled
def moments(values: Array, rows: Array) -> tuple[float, float]:
    """The mean and the sample deviation of some rows."""
    mean = squares = 0.0
    for row in rows:
        mean += values[row]
    mean /= len(rows)
    for row in rows:
        squares += (values[row] - mean) ** 2
    return mean, math.sqrt(squares / (len(rows) - 1))


@compiled
def actor_gradient(
    mlp: Mlp,
    x: Array,
    rows: Array,
    goal: Objective,
    d_weights: Array,
    d_log_std: Array,
    figures: Array,
) -> None:
    trace = mlp_cpu.new_trace(mlp)
    d, outputs = mlp_cpu.new_gradients(mlp, trace), trace.signal[-1]
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        mlp_cpu.forward_block(mlp, trace, x, block)
        for i in range(len(block)):
            own = outputs[i * trace.stride : i * trace.stride + mlp.sizes[-1]]
            actor_loss(goal, block[i], own, d_log_std, figures)
        mlp_cpu.backward_block(mlp, trace, d, len(block))
    mlp_cpu.gather(mlp, d, trace.stride, d_weights)


@compiled
def critic_gradient(
    mlp: Mlp, x: Array, rows: Array, returns: Array, share: float, vf_coef: float, d_weights: Array
) -> float:
    """Returns these rows' share of the squared error."""
    trace, loss = mlp_cpu.new_trace(mlp), 0.0
    d, values = mlp_cpu.new_gradients(mlp, trace), trace.signal[-1]
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        mlp_cpu.forward_block(mlp, trace, x, block)
        for i in range(len(block)):
            error = values[i * trace.stride] - returns[block[i]]
            loss += share * error * error
            values[i * trace.stride] = 2 * share * vf_coef * error
        mlp_cpu.backward_block(mlp, trace, d, len(block))
    mlp_cpu.gather(mlp, d, trace.stride, d_weights)
    return loss
