"""Policy distillation, after Fang et al. (2021): a frozen teacher labels a PPO student's steps.

The teacher is another run's policy, or is first trained by PPO on the task's privileged view.
"""
