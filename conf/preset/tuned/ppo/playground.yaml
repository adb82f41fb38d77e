# A robot's own rsl_rl settings lie over these.
steps: 5e5
env:
  num_envs: 128
algo:
  n_steps: 32
