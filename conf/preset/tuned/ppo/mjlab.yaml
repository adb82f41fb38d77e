# The task's own rsl_rl settings lie over these.
env:
  num_envs: 64
