# This is the usual set-up with Stable-Baselines3.
steps: 1e6
env:
  num_envs: 4
  vectorize: subproc
  wind_scale: 10
  wind_speed: 5
algo:
  learning_rate: 1e-3
  lr_schedule: constant
  n_steps: 2048
  batch_size: 64
  n_epochs: 10
  gamma: 0.99
  gae_lambda: 0.95
  clip_range: 0.2
  critic: mlp

by_network:
  ltc:
    network:
      slowest: 1
