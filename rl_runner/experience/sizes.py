"""Sizes of sequences and minibatches that divide a rollout evenly: checked, or else chosen."""

import math

from rl_runner.errors import UserError

SHORTEST_CHOSEN, LONGEST_CHOSEN = 8, 32  # steps in a sequence


def fit_length(asked: int | None, preferred: int, n_steps: int, batch_size: int | None) -> int:
    if asked is not None:
        if n_steps % asked:
            raise UserError(
                f"algo.n_steps={n_steps} is not a whole number of sequences of "
                f"algo.sequence_length={asked}. Change one so that the second divides the first."
            )
        return asked
    shared = math.gcd(n_steps, batch_size or 0)
    longest = max(LONGEST_CHOSEN, min(preferred, n_steps))
    fitting = [n for n in range(min(SHORTEST_CHOSEN, n_steps), longest + 1) if shared % n == 0]
    if not fitting:
        batch = f" and algo.batch_size={batch_size}" if batch_size else ""
        raise UserError(
            f"A recurrent network learns from sequences, and none of {SHORTEST_CHOSEN} to "
            f"{longest} steps divides algo.n_steps={n_steps}{batch}. "
            f"Use multiples of {SHORTEST_CHOSEN}, or set algo.sequence_length."
        )
    return min(fitting, key=lambda length: abs(length - preferred))


def fit_batch(asked: int | None, parts: int, n_steps: int, num_envs: int, length: int) -> int:
    rollout = n_steps * num_envs
    described = f"the rollout of {rollout} steps (algo.n_steps={n_steps} x env.num_envs={num_envs})"
    if rollout < 2:
        raise UserError(f"A minibatch needs two steps, and cannot have them from {described}.")
    sequences = rollout // length
    small = [n for n in range(1, math.isqrt(sequences) + 1) if sequences % n == 0]
    fitting = {size for n in small for size in (n * length, rollout // n) if size >= 2}
    wanted = asked or rollout / parts
    nearest = min(sorted(fitting), key=lambda size: abs(size - wanted))
    if asked not in (None, nearest):
        whole = f" and hold whole sequences of {length} steps" if length > 1 else ""
        raise UserError(
            f"algo.batch_size={asked} must divide {described}{whole}. "
            f"Try algo.batch_size={nearest}, or change the rollout."
        )
    return nearest
