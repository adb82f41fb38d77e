steps: 1e5
threads: 1
env:
  num_envs: 8
algo:
  n_steps: 32
  batch_size: 256
  n_epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: 1e-3
  lr_schedule: linear
