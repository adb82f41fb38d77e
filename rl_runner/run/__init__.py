"""Building a run from its config, the one training loop, evaluation, checkpoints and logs."""
