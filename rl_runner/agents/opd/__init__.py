"""Oracle policy distillation (Fang et al., 2021), which is two runs of the one PPO.

A teacher learns from the task's privileged view. It is then frozen, and labels the steps of a
student that never sees that view.
"""
