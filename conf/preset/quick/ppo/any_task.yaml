env:
  num_envs: 256
algo:
  n_steps: 12
  learning_rate: 3e-3
  gamma: 0.97
