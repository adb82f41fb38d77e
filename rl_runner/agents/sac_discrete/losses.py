"""Discrete SAC's losses, as pure functions of tensors."""

from torch import Tensor


def entropy(log_probs: Tensor) -> Tensor:
    """Map log_probs[B, A] to [B]. An illegal action's probability is 0, so it adds nothing."""
    return -(log_probs.softmax(-1) * log_probs).sum(-1)


def soft_value(log_probs: Tensor, q: Tensor, temperature: Tensor) -> Tensor:
    """Map q[B, A] to the policy's expectation[B] of it, with the entropy bonus."""
    return (log_probs.softmax(-1) * (q - temperature * log_probs)).sum(-1)


def critic_loss(q: Tensor, target: Tensor) -> Tensor:
    """Return the squared error of each critic's q[2, B], summed over the two critics."""
    return (q - target).square().mean(-1).sum()


def actor_loss(log_probs: Tensor, q: Tensor, temperature: Tensor) -> Tensor:
    return -soft_value(log_probs, q.detach(), temperature.detach()).mean()


def temperature_loss(
    log_temperature: Tensor, entropy: Tensor, legal: Tensor, share: float
) -> Tensor:
    """The target is each state's own: one based on all actions may be out of reach."""
    return log_temperature * (entropy.detach() - share * legal.sum(-1).log()).mean()
