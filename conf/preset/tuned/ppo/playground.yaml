# A robot's own rsl_rl settings lie over these.
steps: 1e6
env:
  num_envs: 128
algo:
  n_steps: 32
  n_epochs: 4
  gamma: 0.995
  learning_rate: 3e-3
